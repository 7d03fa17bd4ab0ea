#include "support/program.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "support/tensors.h"

namespace halftape {
namespace {

const std::string short_run =
    "train --layers 2 --width 16 --heads 2 --seq 16 --batch 4 --steps 4 --sample 5 ";

Floats losses_of(const std::string& flags) {
  return ProgramRun(short_run + "--json " + flags).json().at("losses");
}

TEST(Program, HasEachOfItsCommandsInTheRunScript) {
  const ProgramRun script("", "cat", (source_dir() / "run").string());
  const std::string help = ProgramRun("--help").out;
  std::istringstream lines(help.substr(help.find("Subcommands:")));
  std::string line;
  for (std::getline(lines, line); std::getline(lines, line) && !line.empty();) {
    const std::string command = line.substr(2, line.find(' ', 2) - 2);
    EXPECT_THAT(script.out, HasSubstr("\n  " + command + ' ')) << "in its usage";
    EXPECT_THAT(script.out, HasSubstr(' ' + command + "\\ *")) << "among its cases";
  }
}

TEST(Program, TrainsAndPrintsItsSummary) {
  const ProgramRun run(short_run);
  EXPECT_EQ(run.status, 0);
  for (const char* part : {"loss", "tokens/s", "peak memory", "activations", "sample"})
    EXPECT_THAT(run.out, HasSubstr(part));
  EXPECT_THAT(run.err, HasSubstr("in bf16 on cpu"));
  EXPECT_THAT(run.err, HasSubstr("no CUDA: "));
  EXPECT_THAT(run.err, HasSubstr("4/4"));
}

TEST(Program, JsonHoldsTheContract) {
  const auto json =
      ProgramRun(short_run + "--json --precision FP16 --device CPU --steps 30 --lr 1e-2").json();
  const Floats losses = json.at("losses");
  ASSERT_EQ(losses.size(), 30U);
  EXPECT_NEAR(losses.front(), std::log(256), 0.1);
  EXPECT_LT(losses.back(), 4.5);
  EXPECT_EQ(json.at("device"), "cpu");
  EXPECT_TRUE(json.at("skipped_steps").is_number_integer());
  EXPECT_NEAR(json.at("tokens_per_s").get<double>() * json.at("step_ms").get<double>(), 64000, 1e-3);
  std::size_t total = 0;
  for (const std::size_t bytes : json.at("peak_bytes_by_category")) total += bytes;
  EXPECT_EQ(json.at("peak_bytes"), total);
  EXPECT_GE(json.at("peak_reserved_bytes"), total);
}

TEST(Program, FlagsChangeTheLossesOnlyWhenTheyShould) {
  const Floats plain = losses_of("");
  for (const char* flags : {"", "--recompute ALL", "--recompute .5", "--lr 2E-3", "--seed 01337"})
    EXPECT_EQ(losses_of(flags), plain) << flags;
  for (const char* flags :
       {"--seed 2", "--lr 1e-3", "--schedule constant", "--weight-decay 5", "--clip 0", "--dropout 0.1",
        "--no-shuffle", "--precision fp32", "--vocab 300", "--accumulate 2"}) {
    EXPECT_NE(losses_of(flags), plain) << flags;
  }
}

TEST(Program, MicroBatchesSeeTheRowsOfTheWholeBatch) {
  const ScratchFolder folder;
  // Seven rows, so that the steps wrap round with some left over.
  const std::string few = "--no-shuffle --data " +
                          folder.write("few.txt", contents_of(source_dir() / "README.md").substr(0, 113));
  for (const std::string& order : {std::string(), std::string("--no-shuffle"), few}) {
    const Floats whole = losses_of(order + " --precision fp32");
    for (const char* split :
         {" --precision fp32 --batch 2 --accumulate 2", " --precision fp32 --batch 1 --accumulate 4"})
      EXPECT_THAT(losses_of(order + split), ::testing::Pointwise(FloatNear(1e-5f), whole)) << order << split;
  }
}

TEST(Program, ValidationDoesNotDependOnTheBatch) {
  const ScratchFolder folder;
  const auto validated = [&](int rows, const std::string& flags) {
    const std::string text = contents_of(source_dir() / "docs/architecture.md").substr(0, 16 * rows + 1);
    return ProgramRun(short_run + "--json --precision fp32 --steps 1 --lr 0 --val-data " +
                      folder.write("val.txt", text) + flags)
        .json()
        .at("val_loss")
        .get<double>();
  };
  for (const int rows : {7, 50}) {
    const double as_one_batch = validated(rows, " --batch " + std::to_string(rows));
    for (const char* batch : {" --batch 1", " --batch 4"})
      EXPECT_NEAR(validated(rows, batch), as_one_batch, 1e-5) << rows << batch;
  }
  EXPECT_NEAR(validated(50, " --val-batches 3 --batch 2 --accumulate 2"), validated(12, ""), 1e-5);
}

TEST(Program, SaysThatAPresetIsRandomAndPointsToAFolderOfItsName) {
  const ScratchFolder folder;
  const std::string gpt2 = short_run + "--model GPT2 --vocab 256 --steps 1";
  EXPECT_THAT(ProgramRun(gpt2).err,
              ::testing::StartsWith("halftape: gpt2 is a preset, so it starts from random weights"));
  copy(fixtures / "gpt2", folder.path() / "gpt2");
  EXPECT_THAT(ProgramRun(gpt2, "env -C " + folder / "").err, HasSubstr("write --model ./gpt2"));
  EXPECT_THAT(ProgramRun(short_run, "env -C " + folder / "").err, Not(HasSubstr("random")));
}

TEST(Program, BadInputGivesOneLineAndAnExitStatus) {
  const ScratchFolder folder;
  const std::vector<std::tuple<std::string, int, std::string>> cases{
      {"train --data missing.txt", 1, "\"missing.txt\": No such file"},
      {"train --data " + folder.write("short.txt", "abc"), 1, "is too short"},
      {"train --data " + folder.write("empty.txt", ""), 1, "it has 0 tokens"},
      {"train --data " + folder.write("tokens.bin", "abc"), 1, "not a token file"},
      {"train --val-data " + folder.write("val.txt", "abc"), 1, "val.txt\" is too short"},
      {"train --save-every 5", 1, "no out folder"},
      {"train --out /dev/null/run", 1, "cannot create the folder"},
      {"train --out ''", 2, "--out"},
      {"train --resume " + folder / "", 1, "no training state"},
      {"train --model " + folder / "", 1, "config.json"},
      {"train --config missing.yaml", 1, "missing.yaml"},
      {"train book.txt", 2, "book.txt"},
      {"train --device cuda", 1, "cuda:0 is not available"},
      {"train --vocab 2000000000 --width 65536", 1, "out of memory on cpu"},
      {"train --heads 5", 1, "multiple of the heads"},
      {"train --vocab 50", 1, "outside a vocabulary of 50"},
      {"train --precision fp8", 2, "--precision"},
      {"train --model huge", 2, "--model"},
      {"train --device tpu", 2, "--device"},
      {"train --recompute 1.5", 2, "--recompute"},
      {"train --lr nan", 2, "--lr"},
      {"train --lr ''", 2, "--lr"},
      {"train --steps 0", 2, "--steps"},
      {"train --batch 2.5", 2, "--batch"},
      {"train --bogus", 2, "--bogus"},
      {"train --batch-size 4", 2, "unknown flag '--batch-size'; did you mean --batch?"},
      {"train --steps 3 --learning_rate=1e-4", 2, "unknown flag '--learning_rate'; did you mean --lr?"},
      {"plan --gradient-accumulation-steps 2", 2, "did you mean --accumulate?"},
      {"sweep --precisons bf16", 2, "did you mean --precisions?"},
      {"train --max-steps -1", 2, "did you mean --steps?"},
      {"train lr=1e-4", 1, "no key 'lr' (did you mean optimizer.lr?)"},
      {"train +dropout=0.1", 1, "(did you mean model.dropout?)"},
      {"train optimizer.learning_rate=1", 1, "(did you mean optimizer.lr?)"},
      {"train --data " + folder.write("text.gz", "\x1F\x8B\x08 and so on"), 1, "is compressed with gzip"},
      {"trian", 2, "unknown command 'trian'; did you mean train?"},
      {"", 2, "expected a command"}};
  for (const auto& [arguments, status, part] : cases) {
    const ProgramRun run(arguments);
    EXPECT_EQ(run.status, status) << arguments;
    EXPECT_EQ(run.out, "");
    EXPECT_THAT(run.err, HasSubstr(part));
    EXPECT_EQ(std::ranges::count(run.err, '\n'), 1) << run.err;
  }
}

TEST(Program, ARunThatDivergesFails) {
  const ProgramRun run(short_run + "--json --precision fp16 --lr 1e6");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("training diverged"));
}

TEST(Program, InfoListsTheDevices) {
  EXPECT_THAT(ProgramRun("info").out, HasSubstr("cuda     not available: "));
  const auto json = ProgramRun("info --json").json();
  EXPECT_EQ(json.at("default_device"), "cpu");
  EXPECT_GT(json.at("devices").at(0).at("free_bytes"), 0);
}

TEST(Help, EndsWithExamplesWhoseFlagsExist) {
  for (const std::string command :
       {"train", "plan", "sweep", "generate", "eval", "tokenize", "merge", "info"}) {
    const std::string help = ProgramRun(command + " --help").out;
    const std::size_t start = help.find("Examples:\n  halftape " + command);
    ASSERT_NE(start, std::string::npos) << help;
    std::istringstream examples(help.substr(start));
    for (std::string word; examples >> word;) {
      if (!word.starts_with("--")) continue;
      EXPECT_LT(help.find(word), start) << word;
    }
  }
}

TEST(Help, BashCompletesCommandsAndFlags) {
  const ScratchFolder folder;
  const std::string script = folder.write("try.sh", ProgramRun("completion").out + R"sh(
COMP_WORDS=(halftape "$@") COMP_CWORD=$#
_halftape
echo "${COMPREPLY[*]}")sh");
  const auto completed = [&](const std::string& words) {
    return ProgramRun(script + ' ' + words, "", "bash").out;
  };
  EXPECT_EQ(completed("t"), "train tokenize\n");
  EXPECT_EQ(completed("plan --ca"), "--card\n");
  EXPECT_EQ(completed("train --data bo"), "\n");
}

}  // namespace
}  // namespace halftape
