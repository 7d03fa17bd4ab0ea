#include <halftape/io/safetensors.h>

#include <algorithm>

#include "support/program.h"
#include "support/tensors.h"

namespace halftape {
namespace {

const std::string small = "train --json --layers 1 --width 16 --heads 2 --seq 8 --batch 2 --sample 0 ";

Floats joined(Floats first, const ProgramRun& second) {
  const Floats more = second.json().at("losses");
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

Floats losses_of(const ProgramRun& run) { return joined({}, run); }

TEST(Resume, ANewProcessCarriesOnBitForBit) {
  const ScratchFolder folder;
  const std::string flags = small +
                            "--precision fp16 --dropout 0.1 --accumulate 2 schedule.total_steps=20 "
                            "scaler.init_scale=1e6 scaler.growth_interval=5 --val-every 3 --val-data " +
                            folder.write("val.txt", std::string(40, 'a'));
  const ProgramRun whole(flags + " --steps 20 --val-every 0 --out " + folder / "whole");
  const ProgramRun first(flags + " --steps 7 --out " + folder / "parts");
  const ProgramRun second("train --json --steps 20 --resume " + folder / "parts");
  EXPECT_EQ(joined(losses_of(first), second), losses_of(whole));
  EXPECT_GT(first.json().at("skipped_steps"), 0);
  EXPECT_EQ(second.json().at("resumed_after"), 7);
  EXPECT_EQ(second.json().at("val_loss"), whole.json().at("val_loss"));
  EXPECT_EQ(second.json().at("val_losses").size(), 5U);
  for (const std::string name : {"model.safetensors", "training_state.safetensors"})
    EXPECT_TRUE(folder.read("parts/" + name) == folder.read("whole/" + name)) << name;

  const ProgramRun finished("train --resume " + folder / "parts");
  EXPECT_EQ(finished.status, 0);
  EXPECT_THAT(finished.out, HasSubstr("nothing to do"));
}

/// Sends the signal once the run has saved.
std::string signalling(const ScratchFolder& folder, const std::string& signal) {
  return "sh " +
         folder.write("signal.sh", "(while kill -0 $$ && [ ! -e " + folder / "run/training_state.json" +
                                       " ]; do sleep 0.02; done; kill -" + signal +
                                       " $$) &\nexec env --default-signal \"$@\"");
}

TEST(Resume, AnInterruptedOrKilledRunLosesNothingThatItSaved) {
  for (const auto& [signal, status] : {std::pair{"INT", 130}, {"TERM", 143}, {"HUP", 129}, {"KILL", 0}}) {
    const ScratchFolder folder;
    const std::string flags = small + "--schedule constant --dropout 0.1 ";
    const ProgramRun stopped(flags + "--steps 1000000 --save-every 2 --out " + folder / "run",
                             signalling(folder, signal));
    const int saved =
        ProgramRun("train --json --steps 1 --resume " + folder / "run").json().at("resumed_after");
    const std::string steps = "--steps " + std::to_string(saved + 3);
    const Floats expected = losses_of(ProgramRun(flags + steps));
    const ProgramRun resumed("train --json " + steps + " --resume " + folder / "run");
    EXPECT_EQ(losses_of(resumed), Floats(expected.begin() + saved, expected.end()));
    EXPECT_EQ(std::ranges::count(folder.read("run/metrics.jsonl"), '\n'), saved + 3);
    if (status == 0) continue;
    EXPECT_EQ(stopped.status, status);
    EXPECT_THAT(stopped.err, HasSubstr("and saving to \"" + folder / "run\". A second Ctrl-C quits at once"));
    EXPECT_THAT(stopped.err, HasSubstr("saved after step " + std::to_string(saved)));
    EXPECT_EQ(joined(losses_of(stopped), resumed), expected);
  }
}

TEST(Resume, ASaveThatFailsLeavesTheLastOne) {
  const ScratchFolder folder;
  ASSERT_EQ(ProgramRun(small + "--steps 2 --out " + folder / "run").status, 0);
  const std::string weights = folder.read("run/model.safetensors");
  // The weights fit under this limit on a file's size, but the moments do not.
  const std::string limit = "TMPDIR=" + folder / " prlimit --fsize=" + std::to_string(weights.size() + 100);
  const ProgramRun failed("train --steps 4 --save-every 3 --resume " + folder / "run", limit);
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.err, HasSubstr("step 3 was not saved"));
  EXPECT_THAT(failed.err, HasSubstr("File too large"));
  EXPECT_TRUE(folder.read("run/model.safetensors") == weights);
  EXPECT_EQ(ProgramRun("train --json --steps 4 --resume " + folder / "run").json().at("resumed_after"), 2);
}

TEST(Resume, ALastSaveThatFailsGoesToTheTemporaryFolder) {
  const ScratchFolder folder;
  folder.write("run/.saved", "in the way");
  create_directory(folder.path() / "temporary");
  const ProgramRun run(small + "--steps 2 --out " + folder / "run", "TMPDIR=" + folder / "temporary");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("the run was saved in"));
  const std::filesystem::path rescue = *std::filesystem::directory_iterator(folder / "temporary");
  EXPECT_EQ(ProgramRun("train --json --steps 3 --resume " + rescue.string()).json().at("resumed_after"), 2);
}

TEST(Resume, RuinedWeightsAndASecondJobLeaveTheFolderAlone) {
  const ScratchFolder folder;
  ASSERT_EQ(ProgramRun(small + "--steps 3 --out " + folder / "").status, 0);
  const std::string saved = folder.read("model.safetensors") + folder.read("resolved_config.yaml");
  EXPECT_THAT(ProgramRun("train --steps 4 --lr 1e30 --resume " + folder / "").err, HasSubstr("diverged"));
  EXPECT_THAT(ProgramRun("train --steps 4 --resume " + folder / "", "flock " + folder / ".lock").err,
              HasSubstr("another job"));
  EXPECT_TRUE(folder.read("model.safetensors") + folder.read("resolved_config.yaml") == saved);
}

TEST(Resume, AnotherBatchSizeCarriesOnFromTheSameToken) {
  const ScratchFolder folder;
  const std::string flags = small + "--no-shuffle --precision fp32 --schedule constant ";
  ASSERT_EQ(ProgramRun(flags + "--steps 2 --out " + folder / "").status, 0);
  EXPECT_NEAR(
      losses_of(ProgramRun("train --json --steps 3 --batch 1 --accumulate 2 --resume " + folder / "")).at(0),
      losses_of(ProgramRun(flags + "--steps 3")).at(2), 1e-5);
}

TEST(Resume, AnotherSplitOfTheBatchCarriesOnWithTheSameRows) {
  const ScratchFolder folder;
  const std::string flags = small + "--precision fp32 --schedule constant --batch 4 ";
  const Floats expected = losses_of(ProgramRun(flags + "--steps 6"));
  Floats losses = losses_of(ProgramRun(flags + "--steps 2 --batch 2 --accumulate 2 --out " + folder / ""));
  for (const char* next : {"--steps 4 --batch 1 --accumulate 4", "--steps 6 --batch 4 --accumulate 1"})
    losses = joined(losses, ProgramRun("train --json --resume " + folder / " " + next));
  EXPECT_THAT(losses, ::testing::Pointwise(FloatNear(1e-5f), expected));
}

TEST(Resume, ASaveThatWasKilledAfterItsCommitIsMovedIntoPlace) {
  const ScratchFolder folder;
  ASSERT_EQ(ProgramRun(small + "--steps 2 --out " + folder / "2").status, 0);
  ASSERT_EQ(ProgramRun(small + "--steps 3 --out " + folder / "3").status, 0);
  for (const std::string name : {"model.safetensors", "training_state.safetensors", "training_state.json"})
    folder.write("2/.saved/" + name, folder.read("3/" + name));
  EXPECT_THAT(ProgramRun("train --resume " + folder / "2").out, HasSubstr("nothing to do"));
  EXPECT_TRUE(folder.read("2/model.safetensors") == folder.read("3/model.safetensors"));
  EXPECT_FALSE(exists(folder.path() / "2/.saved"));
}

TEST(Resume, ARunThatIsStillSavingCanBeCopied) {
  const ScratchFolder folder;
  const std::string script = folder.write(
      "fork.sh", "cd " + folder /
                             "\n\"$@\" --steps 100000000 --save-every 1 --out live &\n"
                             "while [ ! -e live/training_state.json ] && kill -0 $!; do sleep 0.02; done\n"
                             "for copy in 1 2 3 4 5 6 7 8; do \"$1\" train --steps 1 --resume live --out "
                             "$copy || status=1; done\n"
                             "kill $!; wait; exit ${status:-0}\n");
  const ProgramRun run(small + "--schedule constant", "OMP_NUM_THREADS=1 sh " + script);
  EXPECT_EQ(run.status, 0) << run.err;
}

TEST(Resume, AFineTunedFolderKeepsAllButTheOldWeights) {
  const ScratchFolder folder;
  copy(fixtures / "gpt2", folder.path() / "source");
  const std::array kept{"chat_template.jinja", "tokenizer.model", "LICENSE", ".gitattributes",
                        "additional_chat_templates/tools.jinja"};
  const std::array left{"pytorch_model.bin", "onnx/model.onnx", "onnx/config.json", ".git/HEAD",
                        "adapter_config.json"};
  for (const std::string name : kept) folder.write("source/" + name, name);
  for (const std::string name : left) folder.write("source/" + name, name);
  folder.write("source/README.md", "the source's");
  folder.write("a/README.md", "mine");
  const std::string tokens =
      " --batch 1 --data " + folder.write("a.bin", bytes_of(std::vector<std::uint16_t>(13, 4)));
  ASSERT_EQ(ProgramRun("train --steps 1 --model " + folder / "source --out " + folder / "a" + tokens).status,
            0);
  ASSERT_EQ(ProgramRun("train --steps 2 --resume " + folder / "a --out " + folder / "b").status, 0);
  for (const std::string out : {"a/", "b/"}) {
    for (const std::string name : kept) EXPECT_EQ(folder.read(out + name), name);
    for (const std::string name : left) EXPECT_FALSE(exists(folder.path() / out / name)) << name;
    EXPECT_EQ(folder.read(out + "README.md"), "mine");
    const auto ours = nlohmann::json::parse(folder.read(out + "config.json"));
    const auto theirs = nlohmann::json::parse(folder.read("source/config.json"));
    for (const auto& [key, value] : theirs.items()) EXPECT_EQ(ours.at(key), value) << key;
  }

  ASSERT_EQ(ProgramRun(small + "--steps 1 --overwrite --out " + folder / "source").status, 0);
  for (const char* name :
       {"chat_template.jinja", "tokenizer.model", "generation_config.json",
        "additional_chat_templates/tools.jinja", "pytorch_model.bin", "adapter_config.json"})
    EXPECT_FALSE(exists(folder.path() / "source" / name)) << name;
  EXPECT_EQ(folder.read("source/README.md"), "the source's");
}

TEST(Resume, AnotherModelIsReplacedOnlyOnRequest) {
  const ScratchFolder folder;
  const std::string flags = small + "--steps 2 --out " + folder / "";
  folder.write("notes.txt", "mine");
  EXPECT_EQ(ProgramRun(flags).status, 0);
  EXPECT_THAT(ProgramRun(flags).err, HasSubstr("use --resume to carry on, --overwrite to replace it"));
  for (const char* change :
       {"--width 32", "--heads 4", "--model small", "optimizer._target_=halftape.optim.SGD"})
    EXPECT_EQ(ProgramRun("train --steps 3 --resume " + folder / " " + change).status, 1) << change;
  EXPECT_EQ(ProgramRun(flags + " --overwrite --width 32").status, 0);
  EXPECT_EQ(std::ranges::count(folder.read("metrics.jsonl"), '\n'), 2);
  EXPECT_EQ(folder.read("notes.txt"), "mine");
}

TEST(Resume, SettingsMayChangeAndThePretrainedFolderMayBeGone) {
  const ScratchFolder folder;
  copy(fixtures / "gpt2", folder.path() / "source");
  folder.write("source/vocab.json", "{}");
  const std::string tokens =
      folder.write("a.bin", bytes_of<std::uint16_t>({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 0, 1, 2}));
  EXPECT_EQ(ProgramRun("train --batch 2 --steps 1 --lr 0 --model " + folder / "source" + " --data " + tokens +
                       " --out " + folder / "a")
                .status,
            0);
  const StateDict pretrained = io::load_safetensors(folder / "source");
  EXPECT_TRUE(same_state(io::load_safetensors(folder / "a"), pretrained));

  remove_all(folder.path() / "source");
  folder.write("a.bin", bytes_of(std::vector<std::uint16_t>(13, 4)));
  const ProgramRun run(
      "train --steps 2 --lr 0.1 --schedule constant --precision fp16 scaler.init_scale=2 --resume " +
      folder / "a" + " --out " + folder / "b");
  EXPECT_THAT(run.err, HasSubstr("is not the data that the run"));
  EXPECT_THAT(folder.read("b/metrics.jsonl"), HasSubstr(R"("lr":0.1,"loss_scale":2.0)"));
  EXPECT_FALSE(same_state(io::load_safetensors(folder / "b"), pretrained));
  EXPECT_TRUE(same_state(io::load_safetensors(folder / "a"), pretrained));
  EXPECT_EQ(folder.read("b/vocab.json"), "{}");
}

// fixtures/README.md says how these were made. They never change.
void expect_it_still_opens(const std::string& run) {
  const ScratchFolder folder;
  const std::string flags = "train --json --steps 6 --data " + run + "/tokens.bin --out ";
  const Floats expected = nlohmann::json::parse(contents_of(run + "/losses.json"));
  const auto near = [](const Floats& values) { return ::testing::Pointwise(FloatNear(1e-4f), values); };
  EXPECT_THAT(losses_of(ProgramRun(flags + folder / "a --resume " + run)),
              near({expected.begin() + 3, expected.end()}));
  EXPECT_THAT(losses_of(ProgramRun(flags + folder / "b --config " + run + "/resolved_config.yaml")),
              near(expected));

  ASSERT_EQ(ProgramRun(flags + folder / "c --steps 3 --resume " + run).status, 0);
  for (const std::string name : {"/model.safetensors", "/training_state.safetensors"}) {
    const StateDict written_again = io::load_safetensors(folder / "c" + name);
    for (const auto& [key, tensor] : io::load_safetensors(run + name))
      EXPECT_TRUE(same_bits({written_again.at(key)}, {tensor})) << key;
  }
}

TEST(Resume, FormatVersion1StillOpens) { expect_it_still_opens(fixtures / "run_v1"); }
TEST(Resume, FormatVersion1KeepsItsOrderOfMicroBatches) {
  expect_it_still_opens(fixtures / "run_v1_accumulating");
}
TEST(Resume, FormatVersion2StillOpens) { expect_it_still_opens(fixtures / "run_v2"); }

TEST(Resume, AStoredAdapterStillOpensOnABaseThatHasMoved) {
  const std::filesystem::path stored = fixtures / "run_v2_adapter";
  const ProgramRun run("train --json --steps 6 --out new --resume " + stored.string() + " --data " +
                       (stored / "tokens.bin").string() + " --model " +
                       (fixtures / "models/mistral").string());
  EXPECT_THAT(run.err, ::testing::Not(HasSubstr("warning")));
  const auto whole = nlohmann::json::parse(contents_of(stored / "losses.json"));
  for (int i = 0; i < 3; ++i) EXPECT_NEAR(run.json()["losses"].at(i), whole.at(3 + i), 1e-3);
}

}  // namespace
}  // namespace halftape
