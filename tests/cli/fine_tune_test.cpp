#include <cmath>
#include <set>

#include "support/language_models.h"
#include "support/program.h"

namespace halftape {
namespace {

using nlohmann::json;

/// A small chat model with random weights, and records for it.
class FineTuning : public ::testing::Test {
 protected:
  FineTuning() {
    folder.write("shape/config.json",
                 R"({"model_type": "qwen3", "hidden_size": 16, "intermediate_size": 24, "head_dim": 8,
        "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 512,
        "max_position_embeddings": 64, "eos_token_id": 2, "initializer_range": 0.2, "torch_dtype": "bfloat16"})");
    folder.write("shape/tokenizer.json", contents_of(fixtures / "tokenizers/byte_level.json"));
    folder.write("shape/chat_template.jinja",
                 "{% for m in messages %}<|im_start|>{{ m.role[0] + m.content }}<|im_end|>{% endfor %}"
                 "{% if add_generation_prompt %}<|im_start|>a{% endif %}");
    manual_seed(0);
    train::save_model(*train::build_model(folder / "shape", {.dtype = DType::bf16}), base,
                      train::read_tokenizer_files(folder / "shape"));
    std::string lines;
    for (int i = 0; i < 24; ++i) lines += record(std::string(1 + i % 7, 'x') + std::to_string(i), "Aye!");
    folder.write("chat.jsonl", lines);
  }

  static std::string record(const std::string& question, const std::string& answer) {
    return json{{"messages",
                 {{{"role", "user"}, {"content", question}}, {{"role", "assistant"}, {"content", answer}}}}}
               .dump() +
           '\n';
  }

  static json ask(const std::string& arguments) {
    const ProgramRun run(arguments + " --json");
    EXPECT_EQ(run.status, 0) << run.err;
    return run.json();
  }

  std::string job(const std::string& flags) const {
    return " --model " + base + " --data " + chat + " --precision fp32 --sample 3 " + flags;
  }
  json eval(const std::string& model) const { return ask("eval --data " + chat + " --model " + model); }

  ScratchFolder folder;
  std::string base = folder / "base";
  std::string chat = folder / "chat.jsonl";
  std::string run = folder / "run";
};

TEST_F(FineTuning, GoesFromChatsToAnAnswer) {
  const json trained = ask(
      "train" +
      job("--lora 8 --lora-targets all-linear,lm_head --lr 0.02 --epochs 12 --val-split 0.2 --out " + run));
  EXPECT_EQ(trained["epochs"], 12);
  EXPECT_EQ(trained["val_losses"].size(), 13);
  EXPECT_EQ(trained["val_losses"][0]["step"], 0);
  EXPECT_LT(trained["trained_parameters"], trained["parameters"]);
  EXPECT_THAT(trained["sample"], HasSubstr("Ay"));

  const json answer = ask("generate --chat --prompt xx --model " + run);
  EXPECT_EQ(answer["text"], "Aye!");
  EXPECT_EQ(answer["tokens"].back(), 2);
  EXPECT_EQ(
      ProgramRun("generate --model " + base + " --adapter " + run + " <" + folder.write("turn", "xx\r\n\n"))
          .out,
      "Aye!\n");

  const auto files = [&] {
    std::set<std::pair<std::string, std::filesystem::file_time_type>> all;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(run))
      all.emplace(entry.path(), entry.last_write_time());
    return all;
  };
  const auto before = files();
  const double loss = eval(run)["loss"];
  EXPECT_EQ(files(), before);
  ask("merge --model " + base + " --adapter " + run + " --out " + folder / "merged");
  EXPECT_NEAR(eval(folder / "merged")["loss"], loss, 1e-5);
  EXPECT_NEAR(ask("train" + job("--steps 1 --batch 24 --adapter " + run))["losses"][0], loss, 1e-5);
}

TEST_F(FineTuning, CountsTheAnswersTokensAndNoOthers) {
  const auto model = train::load_model(base);
  double total = 0;
  std::int64_t count = 0;
  const json rows = ask("tokenize --model " + base + " --data " + chat)["rows"];
  for (const json& row : rows) {
    const auto as_row = [&](const char* key) {
      return from_vector(row[key].get<std::vector<std::int64_t>>(), {1, std::ssize(row[key])});
    };
    const Tensor targets = slice(as_row("labels"), 1, 1, 64);
    total += model->loss(slice(as_row("tokens"), 1, 0, -1), targets, Reduction::sum).item<double>();
    count += count_targets(targets).item<std::int64_t>();
    EXPECT_EQ(row["labels"][0], -100);
    EXPECT_EQ(row["labels"].back(), 2);
  }
  const json measured = eval(base + " --batch 2");
  EXPECT_EQ(rows.size(), 24);
  EXPECT_EQ(measured["tokens"], count);
  EXPECT_NEAR(measured["loss"], total / static_cast<double>(count), 1e-5);
  EXPECT_NEAR(measured["perplexity"], std::exp(measured["loss"].get<double>()), 1e-9);
}

TEST_F(FineTuning, AccumulatesAsOneBatchAndResumesInMidEpoch) {
  for (const std::string way : {"--lora 2 --lora-dropout 0.1 ", "--lr 0.01 "}) {
    const std::string flags = way + "--schedule constant --batch 2 ";
    const json whole = ask("train" + job(flags + "--epochs 2"))["losses"];
    json losses = ask("train" + job(flags + "--steps 1 --overwrite --out " + run))["losses"];
    const json rest = ask("train --epochs 2 --resume " + run)["losses"];
    losses.insert(losses.end(), rest.begin(), rest.end());
    EXPECT_GT(whole.size(), 3);
    EXPECT_EQ(losses, whole);
  }
  EXPECT_FALSE(std::filesystem::exists(run + "/adapter_config.json"));
  const json larger = ask("train --epochs 3 --batch 24 --resume " + run);
  EXPECT_EQ(larger["losses"].size(), 1);
  EXPECT_EQ(larger["epochs"], 3);
  const json together = ask("train" + job("--lr 0.01 --batch 2"))["losses"];
  const json apart = ask("train" + job("--lr 0.01 --accumulate 2"))["losses"];
  for (std::size_t i = 0; i < together.size(); ++i) EXPECT_NEAR(apart.at(i), together[i], 1e-5);
}

TEST_F(FineTuning, KeepsItsBitsAndItsPredictionUnderABudget) {
  for (const std::string way : {"--lora 2 --precision bf16 --accumulate 2 --val-split 0.2", "--batch 4"}) {
    const std::string flags = job(way + " --steps 3");
    const json losses = ask("train" + flags)["losses"];
    const std::string tight = flags + " --budget " + ask("plan" + flags)["min_budget_bytes"].dump();
    const json planned = ask("plan" + tight);
    const json real = ask("train" + tight);
    EXPECT_GT(planned["extra_cost"], 0);
    EXPECT_EQ(real["losses"], losses);
    for (const char* key : {"peak_bytes", "peak_reserved_bytes", "peak_bytes_by_category"})
      EXPECT_EQ(real[key], planned[key]);
  }
}

TEST_F(FineTuning, InNf4KeepsItsBitsUnderABudgetAndAcrossAResume) {
  const std::string flags = job("--quantize nf4 --lora 2 --schedule constant --val-data " + chat);
  const json whole = ask("train" + flags + " --steps 3");
  const std::string budget = " --budget " + ask("plan" + flags)["min_budget_bytes"].dump();
  ask("train" + flags + budget + " --steps 1 --out " + run);
  EXPECT_EQ(ask("train --steps 3 --resume " + run)["losses"].back(), whole["losses"].back());
  EXPECT_EQ(whole["parameters"], ask("plan" + job("--lora 2"))["parameters"]);
  const double loss = whole["val_losses"].back()["loss"];
  EXPECT_NEAR(eval(run + " --quantize nf4")["loss"], loss, 1e-5);
  EXPECT_GT(std::abs(eval(run)["loss"].get<double>() - loss), 1e-3);
  EXPECT_THAT(ProgramRun("train" + job("--quantize nf4")).err, HasSubstr("it needs an adapter to train"));
}

TEST_F(FineTuning, KeepsTheBestModelAndResumesFromTheLast) {
  // Learning the usual answer first helps with this one, and then hurts.
  const std::string other = folder.write("other.jsonl", record("x", "Aye, no"));
  const std::string validation = "--lr 0.03 --schedule constant --val-every 2 --val-data " + other;
  for (const std::string way : {"--lora 4 ", ""}) {
    const std::string flags = way + validation;
    const json whole = ask("train" + job(flags + " --steps 31"));
    ask("train" + job(flags + " --steps 28 --keep-best --overwrite --out " + run));
    const json resumed = ask("train --steps 31 --resume " + run);
    EXPECT_EQ(resumed["losses"].back(), whole["losses"].back());
    const json& all = whole["val_losses"];
    const json& best = *std::min_element(all.begin() + 1, all.end(),
                                         [](const json& a, const json& b) { return a["loss"] < b["loss"]; });
    ASSERT_LT(best["step"], 28);
    EXPECT_EQ(resumed["best_step"], best["step"]);
    EXPECT_NEAR(ask("eval --data " + other + " --model " + run)["loss"], best["loss"], 1e-5);
  }
}

TEST_F(FineTuning, TokenisesTextUnlessAStoredRunReadBytes) {
  const std::string text = folder.write("book.txt", contents_of(source_dir() / "README.md").substr(0, 900));
  const std::size_t tokens = ask("tokenize --model " + base + " --data " + text)["rows"][0]["tokens"].size();
  EXPECT_LT(tokens, 900);
  EXPECT_EQ(ask("eval --model " + base + " --data " + text)["tokens"], tokens - 1);
  const std::string flags =
      "train --steps 1 --sample 2 --from-scratch --model " + folder / "shape" + " --data " + text;
  EXPECT_THAT(ProgramRun(flags).err, HasSubstr(std::to_string(tokens) + " tokens"));
  EXPECT_THAT(ProgramRun(flags + " --config " + folder.write("old.yaml", "format_version: 1")).err,
              HasSubstr("900 bytes"));
  EXPECT_THAT(ProgramRun(flags + " --data " + folder.write("chat.txt", contents_of(chat))).err,
              HasSubstr("looks like JSON"));
}

TEST_F(FineTuning, ReportsRecordsThatAreCutOrTeachNothing) {
  const std::string data = folder.write(
      "long.jsonl", record("x", "y") + record("x", std::string(90, '~')) + record(std::string(90, '~'), "y"));
  const ProgramRun trained("train --json" + job("--data " + data));
  EXPECT_EQ(trained.json()["records"]["cut"], 1);
  EXPECT_EQ(trained.json()["records"]["nothing_to_learn"], 1);
  EXPECT_THAT(trained.err, HasSubstr("have nothing to learn"));
  EXPECT_EQ(ProgramRun("train" + job("--seq 2")).status, 1);
}

TEST_F(FineTuning, PlansFromTheConfigAlone) {
  std::filesystem::remove(folder / "shape/tokenizer.json");
  const std::string flags = " --lora 2 --device cuda --seq 32";
  EXPECT_EQ(ask("plan --model " + folder / "shape" + flags), ask("plan --model " + base + flags));
}

TEST_F(FineTuning, RefusesWhatCannotWork) {
  ask("train" + job("--lora 2 --steps 1 --out " + run));
  for (const auto& [arguments, reason] : std::vector<std::pair<std::string, std::string>>{
           {"train --lora 2", "needs a pretrained model"},
           {"train" + job("--lora-alpha 2"), "needs a rank"},
           {"train" + job("--lora 2 --adapter " + run), "asks for a new adapter"},
           {"train" + job("--lora 2 --overwrite --out " + base), "holds the adapter's base model"},
           {"train" + job("--lora 2 --out " + run), "already holds the file adapter_model"},
           {"train" + job("--keep-best"), "it needs --out"},
           {"train" + job("--heads 2"), "the folder's own heads"},
           {"train" + job("--seq 65"), "only 64 positions"},
           {"train --lora-alpha 9 --resume " + run, "has the scale 2, not 4.5"},
           {"merge --out x --model " + base, "nothing to merge"},
           {"generate --chat --prompt x --model " + (train::model_fixtures / "llama").string(),
            "no chat template"}}) {
    const ProgramRun refused(arguments);
    EXPECT_EQ(refused.status, 1) << arguments;
    EXPECT_THAT(refused.err, HasSubstr(reason));
  }
}

TEST_F(FineTuning, FindsAModelInTheHubsCache) {
  const std::string commit(40, 'a');
  folder.write("home/hub/models--an--owner/refs/main", commit);
  const std::string snapshot = folder / ("home/hub/models--an--owner/snapshots/" + commit);
  std::filesystem::create_directories(snapshot);
  std::filesystem::copy(base, snapshot);
  const std::string offline = "env -u HF_HUB_CACHE HF_HUB_OFFLINE=1 HF_HOME=" + folder / "home";
  EXPECT_EQ(ProgramRun("train" + job("--model an/owner --lora 2 --out " + run), offline).status, 0);
  EXPECT_EQ(train::base_of_adapter(run).name, "an/owner");
  EXPECT_EQ(train::base_of_adapter(run).revision, commit);
  EXPECT_EQ(
      ProgramRun("generate --prompt x --max-tokens 2 --json --model " + run, offline).json()["tokens"].size(),
      2);
  EXPECT_THAT(ProgramRun("plan --model an/other", offline).err, HasSubstr("there is no folder"));
}

}  // namespace
}  // namespace halftape
