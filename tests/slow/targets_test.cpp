#include <halftape/tracking.h>
#include <halftape/train/gpt.h>
#include <halftape/train/trainer.h>
#include <malloc.h>

#include "support/program.h"
#include "support/tensors.h"

namespace halftape {
namespace {

nlohmann::json trained(const std::string& flags) {
  // Each thread has matmul workspace of its own, and the targets are for two.
  return ProgramRun("train --json --sample 0 " + flags, "OMP_NUM_THREADS=2").json();
}

TEST(Targets, HalfPrecisionEndsWithinTwoPercentOfFp32) {
  const auto final_loss = [](const std::string& precision) {
    return trained("--steps 200 --precision " + precision).at("losses").back().get<double>();
  };
  const double exact = final_loss("fp32");
  EXPECT_LT(exact, 3);
  for (const char* precision : {"fp16", "bf16"})
    EXPECT_NEAR(final_loss(precision), exact, 0.02 * exact) << precision;
}

TEST(Targets, SmallPeaksWithinItsBytes) {
  const std::string small = "--model small --precision bf16 --steps 3 --recompute ";
  EXPECT_LE(trained(small + "none").at("peak_bytes"), 320 * MiB);
  EXPECT_LE(trained(small + "all").at("peak_bytes"), 205 * MiB);
}

TEST(Targets, Bf16MomentsEndWithinTwoPercentOfFp32Moments) {
  const double exact = trained("").at("losses").back();
  EXPECT_NEAR(trained("--optimizer-state bf16").at("losses").back(), exact, 0.02 * exact);
}

std::size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

TEST(Targets, MemoryIsFlatOverTenThousandSteps) {
  const ScratchFolder folder;
  const tracking::Run run(
      {tracking::json_lines(folder / "metrics.jsonl"), tracking::tensorboard(folder / "events")});
  manual_seed(1);
  train::Gpt model({.layers = 2, .width = 16, .heads = 2, .max_length = 8, .vocab = 128, .dropout = 0.1});
  apply_gradient_checkpointing(model, 1);
  optim::AdamW optimizer(model.parameters(), {.max_grad_norm = 1});
  // The scale grows until it overflows, so that some steps are skipped.
  train::Trainer trainer(
      [&](const train::Batch& batch) { return model.loss(batch.inputs, batch.targets, Reduction::sum); },
      optimizer, {.precision = DType::f16, .scaler = {.growth_interval = 100}});
  const auto data = train::TokenDataset::from_text("Pack my box with five dozen liquor jugs, and a spare.");
  const auto train_until = [&](std::int64_t steps) {
    float loss = 0;
    while (trainer.steps() < steps) loss = trainer.step({data.batch(trainer.batches(), {2, 8})}).loss;
    return loss;
  };

  const float early_loss = train_until(200);
  const MemoryStats warm = memory_stats(Device::cpu());
  const std::size_t warm_heap = heap_bytes();
  const float last_loss = train_until(10000);
  // Keeping one byte from each step would exceed this margin, which is for the blocks that malloc caches.
  EXPECT_LT(heap_bytes(), warm_heap + 8 * KiB);
  const MemoryStats last = memory_stats(Device::cpu());
  EXPECT_EQ(last.live_bytes, warm.live_bytes);
  EXPECT_EQ(last.reserved_bytes, warm.reserved_bytes);
  EXPECT_EQ(last.resource_allocations, warm.resource_allocations);

  EXPECT_LT(last_loss, early_loss / 2);
  EXPECT_GT(trainer.skipped_steps(), 0);
  EXPECT_EQ(std::ranges::count(folder.read("metrics.jsonl"), '\n'), 10000);
}

/// The number that an example prints last.
double result_of(const std::string& example, const std::string& arguments = "") {
  const std::filesystem::path program =
      std::filesystem::path(HALFTAPE_PROGRAM).replace_filename("halftape_" + example);
  const ProgramRun run(arguments, "OMP_NUM_THREADS=2", program.string());
  EXPECT_EQ(run.status, 0) << run.err;
  return std::stod(run.out.substr(run.out.rfind(' ')));
}

TEST(Targets, TheLazyCnnLearnsFashionMnist) { EXPECT_GE(result_of("fashion_mnist"), 0.88); }
TEST(Targets, ResNetLearnsFashionMnist) { EXPECT_GE(result_of("resnet"), 0.84); }
TEST(Targets, TheUNetFindsTheDiscs) { EXPECT_GE(result_of("unet"), 0.8); }
TEST(Targets, TheSimulationFindsItsDrag) { EXPECT_NEAR(result_of("simulation"), 0.3, 1e-3); }

}  // namespace
}  // namespace halftape
