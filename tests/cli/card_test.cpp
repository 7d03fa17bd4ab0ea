#include <halftape/train/job_plan.h>
#include <halftape/train/llama.h>

#include "support/language_models.h"
#include "support/program.h"

namespace halftape {
namespace {

nlohmann::json plan_of(const std::string& flags) { return ProgramRun("plan --json " + flags).json(); }

TEST(HomesInThePlan, FitGpt2IntoASeventhOfItsMemory) {
  const std::string job = "--model gpt2 --device cuda --precision bf16 --budget ";
  const auto tight = plan_of(job + "640MiB");
  EXPECT_EQ(tight["fits"], true);
  EXPECT_LT(tight["extra_matmul_flops"], 0.6);
  EXPECT_GT(tight["peak_host_bytes"], 1400 * MiB);
  EXPECT_GT(tight["bus_bytes"], tight["peak_host_bytes"]);
  EXPECT_LT(plan_of(job + "1GiB")["extra_matmul_flops"], 0.2);
  EXPECT_EQ(plan_of(job + "2250MiB")["bus_bytes"], 0);

  const auto capped = plan_of(job + "1800MiB --host-budget 1GiB");
  EXPECT_EQ(capped["fits"], true);
  EXPECT_LE(capped["peak_host_bytes"], GiB);
  // The first array, the table, is a third of the state.
  EXPECT_GT(plan_of(job + "1GiB --host-budget 330MiB")["peak_host_bytes"], 290 * MiB);
}

TEST(HomesInThePlan, ARefusalListsFlagsThatDoMakeItFit) {
  const std::string job = "--model gpt2 --layers 4 --device cuda --budget 1200MiB ";
  const auto refused = plan_of(job + "--no-offload");
  ASSERT_EQ(refused["fits"], false);
  ASSERT_GT(refused["remedies"].size(), 1);
  EXPECT_EQ(refused["remedies"][0]["changes_losses"], false);
  for (const auto& remedy : refused["remedies"]) {
    const auto changed = plan_of(job + "--no-offload " + remedy["flags"].get<std::string>());
    EXPECT_EQ(changed["fits"], true) << remedy;
    EXPECT_EQ(changed["min_budget_bytes"], remedy["min_budget_bytes"]);
  }
}

TEST(HomesInThePlan, ACardGetsItsLargestBatches) {
  const std::string job = "--model gpt2 --layers 2 --card ";
  const auto answer = plan_of(job + "2GB");
  EXPECT_EQ(answer["budget_bytes"], 2'000'000'000 - 512 * MiB);
  ASSERT_EQ(answer["largest_batches"].size(), 2);
  const auto& longest = answer["largest_batches"][1];
  const std::string same =
      "--model gpt2 --layers 2 --device cuda --budget " + answer["budget_bytes"].dump() + " --batch ";
  EXPECT_EQ(plan_of(same + longest["batch"].dump())["fits"], true);
  EXPECT_EQ(plan_of(same + std::to_string(longest["batch"].get<int>() + 1))["fits"], false);
  EXPECT_THAT(ProgramRun("plan --card T4").out,
              ::testing::AllOf(HasSubstr("in fp16 on cuda"), HasSubstr("Modelled, not measured")));
  EXPECT_EQ(ProgramRun("plan --card voodoo").status, 2);
}

TEST(HomesInThePlan, LetALoraRunTakeLessThanItsModelsFile) {
  const ScratchFolder folder;
  train::save_model(
      train::Llama({.layers = 8, .width = 128, .inner_width = 512, .head_size = 32}, {.dtype = DType::bf16}),
      folder / "base");
  const std::string job =
      "--json --model " + folder / "base" + " --lora 1 --seq 16 --schedule constant --sample 2 --steps ";
  const auto whole = ProgramRun("train " + job + "4").json()["losses"];
  const std::size_t least = plan_of(job + "2")["min_budget_bytes"];
  EXPECT_LT(least, std::filesystem::file_size(folder / "base/model.safetensors"));
  const auto first =
      ProgramRun("train " + job + "2 --out " + folder / "run" + " --budget " + std::to_string(least)).json();
  const auto rest = ProgramRun("train --json --steps 4 --resume " + folder / "run").json();
  EXPECT_EQ(first["peak_reserved_bytes"], least);
  EXPECT_EQ(nlohmann::json({first["losses"][0], first["losses"][1], rest["losses"][0], rest["losses"][1]}),
            whole);
}

TEST(HomesInThePlan, AFrozenGptWaitsInFilesAndALostOneLosesNoStep) {
  const ScratchFolder folder;
  train::save_model(train::Gpt({.layers = 8, .max_length = 8}), folder / "base");
  train::JobOptions options{.overrides = {"pretrained=" + folder / "base", "out=" + folder / "run",
                                          "lora.rank=1", "batch=1", "device=cpu"},
                            .default_text = std::string(99, 'a')};
  empty_cache(Device::cpu());
  const std::size_t held = memory_stats(Device::cpu()).reserved_bytes;
  const std::size_t least = train::plan_job(options).min_budget_bytes;
  const std::string weights = folder / "base/model.safetensors";
  EXPECT_LT(least - held, std::filesystem::file_size(weights) / 2);

  options.settings.set("budget", least);
  train::Job job(options);
  const auto spoil_at_two = [&](const train::StepReport&) {
    if (job.trainer().steps() == 2) std::filesystem::resize_file(weights, 9);
    return true;
  };
  EXPECT_ERROR(job.run(spoil_at_two), "the run was saved after step 2");
  EXPECT_THAT(folder.read("run/training_state.json"), HasSubstr("\"step\": 2"));
}

}  // namespace
}  // namespace halftape
