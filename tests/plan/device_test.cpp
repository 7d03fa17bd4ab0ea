#include <halftape/io/plan_file.h>

#include "support/chain.h"
#include "support/resources.h"
#include "support/tensors.h"

// Which device a plan is for, and what it says of that device's room.

namespace halftape {
namespace {

/// A table on the host, which is larger than the blocks, and comes first.
struct HostTable : nn::Module {
  explicit HostTable(Device where) : device(where) {
    for (int i = 0; i < 4; ++i) blocks->push_back(nn::Sequential{nn::Linear(8, 8), nn::GELU()});
    blocks->to(device);
  }

  void take_step() {
    mean((*blocks)((*table)(zeros({64}, {DType::i64})).to(device))).backward();
    zero_grad();
  }

  Device device;
  std::shared_ptr<nn::Embedding> table = register_module("table", nn::Embedding(1000, 8));
  std::shared_ptr<nn::Sequential> blocks = register_module("blocks", nn::Sequential());
};

HT_CUDA_SUITE(PlannerOnTheGpu);

TEST_P(PlannerOnTheGpu, CapsItWhenAnEmbeddingIsOnTheHost) {
  const FreshPool pool(device());
  HostTable model(device());
  const Step step = [&] { model.take_step(); };
  Planner planner(model, step);
  const Plan plan = planner.plan(planner.min_budget());
  EXPECT_EQ(plan.device, device());
  EXPECT_EQ(dry_run(step, {.model = &model}).device, device());
  apply_plan(model, plan);
  reset_peak_memory(device());
  step();
  EXPECT_EQ(memory_stats(device()).peak_reserved_bytes, plan.peak_reserved_bytes);
  EXPECT_THROW(static_cast<void>(empty({1 << 26}, on())), OutOfMemory);
}

TEST(PlannedDevice, IsTheOneAskedForOrTheGpuThatTheStepUses) {
  const DryRun dry;
  HostTable split(Device::cuda());
  const Plan of_the_host = plan_memory(split, [&] { split.take_step(); }, GiB, {.device = Device::cpu()});
  EXPECT_EQ(of_the_host.device, Device::cpu());
  apply_plan(split, of_the_host);
  EXPECT_THROW(static_cast<void>(empty({1 << 29})), OutOfMemory);
  set_memory_budget(Device::cpu(), std::nullopt);

  HostTable on_the_host(Device::cpu());
  const Step step = [&] { sum((*on_the_host.blocks)(ones({2, 8})).to(Device::cuda(1))).backward(); };
  const Plan plan = plan_memory(on_the_host, step, GiB);
  EXPECT_EQ(plan.device, Device::cuda(1));
  const ScratchFolder folder;
  io::save_plan(folder / "plan.json", plan);
  EXPECT_EQ(io::load_plan(folder / "plan.json"), plan);
  apply_plan(on_the_host, plan);
  EXPECT_THROW(static_cast<void>(empty({1 << 29}, {.device = Device::cuda(1)})), OutOfMemory);
  EXPECT_ERROR(apply_plan(split, plan), "is for a model on cpu, but the model is on cuda:0");
}

TEST(PlannedDevice, WarnsOfABudgetThatItDoesNotHaveFree) {
  const ScriptedMemory memory(Device::cpu(), true);
  const FreshPool pool(Device::cpu());
  memory->total_bytes = 64 * MiB;
  HostTable model(Device::cpu());
  const CapturedLog log;
  for (const std::size_t budget : {32 * MiB, 128 * MiB})
    apply_plan(model, plan_memory(
                          model, [&] { model.take_step(); }, budget));
  EXPECT_THAT(log.lines,
              ElementsAre(HasSubstr("the budget of 128.0 MiB is more than the 64.0 MiB that cpu has free")));
}

TEST(PlannedDevice, ARefusalSaysWhenOnlyAccumulationDoesNotFit) {
  const DryRun dry;
  set_memory_budget(Device::cpu(), as_needed);
  nn::Sequential model{nn::Linear(256, 256), nn::Linear(256, 256), nn::Linear(256, 256), nn::Linear(256, 8)};
  const auto planner_for = [&](int micro_batches) {
    return Planner(model, [&model, micro_batches] {
      for (int i = 0; i < micro_batches; ++i) sum(model(ones({256, 256}))).backward();
      model.zero_grad();
    });
  };
  const std::size_t for_one = planner_for(1).min_budget();
  EXPECT_ERROR(planner_for(2).plan(for_one), "accumulation is what does not fit");
  EXPECT_FALSE(planner_for(2).refusal(for_one / 2).is_due_to_accumulation());
  EXPECT_FALSE(planner_for(1).refusal(for_one - 1).is_due_to_accumulation());
}

}  // namespace
}  // namespace halftape
