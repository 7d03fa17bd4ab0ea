#include <halftape/io/safetensors.h>

#include "support/program.h"
#include "support/tensors.h"

namespace halftape {
namespace {

/// A Llama with matrices large enough for 8-bit state.
class FormatFlags : public ::testing::Test {
 protected:
  FormatFlags() {
    folder.write(
        "shape/config.json",
        R"({"model_type": "llama", "hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 2,
        "num_attention_heads": 2, "vocab_size": 256, "max_position_embeddings": 16, "tie_word_embeddings": true})");
  }

  static nlohmann::json answer(const std::string& arguments) {
    const ProgramRun run(arguments + " --json");
    EXPECT_EQ(run.status, 0) << run.err;
    return run.json();
  }

  static Floats losses_of(const std::string& flags) {
    return answer("train --sample 0 " + flags).at("losses");
  }

  ScratchFolder folder;
  std::string job = " --from-scratch --model " + folder / "shape" + " --seq 16 --clip 0 --schedule constant ";
  std::string formats = " --weights bf16 --optimizer-state 8bit ";
};

TEST_F(FormatFlags, StayNearFp32ResumeExactlyAndArePlannedExactly) {
  const Floats whole = losses_of(job + formats + "--steps 4");
  const Floats exact = losses_of(job + "--steps 4");
  EXPECT_NE(whole, exact);
  EXPECT_NEAR(whole.back(), exact.back(), 0.01 * exact.back());

  const std::string early = job + formats + "--update-in-backward --steps 2";
  const nlohmann::json plan = answer("plan" + early);
  const std::string budget = " --budget " + plan.at("min_budget_bytes").dump();
  const nlohmann::json first = answer("train --sample 0 --out " + folder / "run" + early + budget);
  EXPECT_EQ(first.at("peak_bytes"), answer("plan" + early + budget).at("peak_bytes"));
  Floats losses = first.at("losses");
  for (const float loss : losses_of("--steps 4 --resume " + folder / "run")) losses.push_back(loss);
  EXPECT_EQ(losses, whole);

  EXPECT_EQ(io::open_safetensors(folder / "run").at("model.embed_tokens.weight").dtype, DType::bf16);
  EXPECT_EQ(io::open_safetensors(folder / "run/training_state.safetensors")
                .at("optimizer.parameter.0.first_moment")
                .dtype,
            DType::u8);

  const std::string adapted =
      "--model " + folder / "run" + " --seq 16 --lora 2 --weights bf16 --steps 2 --out ";
  losses_of(adapted + folder / "adapter");
  for (const auto& [name, stored] : io::open_safetensors(folder / "adapter/adapter_model.safetensors"))
    EXPECT_EQ(stored.dtype, DType::bf16) << name;
}

TEST_F(FormatFlags, LionTrainsABf16GptInEveryPrecision) {
  for (const std::string precision : {"fp32", "bf16", "fp16"}) {
    const Floats losses = losses_of(
        "optimizer._target_=halftape.optim.Lion scaler.init_scale=64 --layers 1 --width 32 --seq 16 --batch "
        "4 --steps 8 --precision " +
        precision + formats);
    EXPECT_LT(losses.back(), losses.front() - 0.1) << precision;
  }
}

TEST_F(FormatFlags, AnUpdateInBackwardIsRefusedWithTheReason) {
  for (const auto& [flags, reason] : {std::pair{"", "add --clip 0"},
                                      {"--clip 0 --accumulate 2", "cannot accumulate"},
                                      {"--clip 0 --precision fp16", "use --precision bf16"}}) {
    const ProgramRun run(std::string("plan --update-in-backward ") + flags);
    EXPECT_NE(run.status, 0);
    EXPECT_THAT(run.err, HasSubstr(reason));
  }
}

TEST(ComputeFlags, ABf16StreamSavesActivationsAndStillLearns) {
  const std::string job = "train --json --layers 2 --width 32 --seq 32 --batch 4 --steps 10 --sample 0 ";
  const nlohmann::json wide = ProgramRun(job).json();
  const nlohmann::json narrow = ProgramRun(job + "--residual BF16").json();
  EXPECT_NE(narrow.at("losses"), wide.at("losses"));
  EXPECT_NEAR(narrow.at("losses").back(), wide.at("losses").back(), 0.01);
  EXPECT_LT(narrow.at("peak_bytes"), wide.at("peak_bytes"));
  EXPECT_EQ(ProgramRun(job + "--residual bf16 --recompute all").json().at("losses"), narrow.at("losses"));
  EXPECT_THAT(ProgramRun(job + "--residual bf16 --precision fp32").err, HasSubstr("needs --precision bf16"));
}

TEST(ComputeFlags, HeadRowsTradeMemoryForPasses) {
  const std::string job = "plan --json --model gpt2 --layers 1 --device cuda ";
  const nlohmann::json usual = ProgramRun(job).json();
  const nlohmann::json whole = ProgramRun(job + "--head-rows 8192").json();
  EXPECT_NEAR(whole.at("peak_bytes").get<double>() - usual.at("peak_bytes").get<double>(),
              7 * 1024 * 50264 * 2, 1 << 20);
  EXPECT_LT(whole.at("modelled").at("compute_s"), usual.at("modelled").at("compute_s"));
}

}  // namespace
}  // namespace halftape
