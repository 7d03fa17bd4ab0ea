#include "examples/resnet.h"

#include "support/planning.h"
#include "support/tensors.h"

namespace halftape {
namespace {

/// The example's model with SGD and momentum, on random batches.
struct ResNetTraining {
  ResNetTraining(Device where, std::int64_t width, const Shape& images, bool mixed)
      : device(where),
        shape(images),
        half(mixed),
        model((manual_seed(1), 1000), width),
        optimizer(model.to(where).parameters(), {.lr = 0.01, .momentum = 0.9}) {}

  Step step() {
    return [this] {
      const Tensor images = randn(shape, {.device = device});
      const Tensor labels = arange(shape[0], {.device = device});
      const auto loss = [&] { return cross_entropy(model(images), labels); };
      autocast(loss, {.dtype = DType::bf16, .enabled = half})().backward();
      optimizer.step();
      optimizer.zero_grad();
    };
  }

  /// Values only, so that they are in no pool while the next run is measured.
  std::map<std::string, Floats> state_after_two_steps() {
    for (int i = 0; i < 2; ++i) step()();
    std::map<std::string, Floats> state;
    for (const auto& [name, tensor] : model.state_dict()) state[name] = values_of(tensor);
    return state;
  }

  Device device;
  Shape shape;
  bool half;
  resnet::ResNet18 model;
  optim::SGD optimizer;
};

TEST(ResNet, TrainsOnImageNetSizesIn560MiB) {
  const DryRun dry;
  set_memory_budget(Device::cuda(), as_needed);
  ResNetTraining training(Device::cuda(), 64, {64, 3, 224, 224}, true);
  const Plan plan = least_plan(Planner(training.model, training.step(), {.offload = false}));
  EXPECT_LE(plan.peak_reserved_bytes, 560 * MiB) << plan;
  EXPECT_EQ(plan.peak_host_bytes, 0);
}

TEST(ResNet, KeepsEveryBitAtItsLeastBudget) {
  const Device cpu = Device::cpu();
  const Shape images{16, 3, 160, 160};
  for (const bool half : {false, true}) {
    const auto expected = ResNetTraining(cpu, 8, images, half).state_after_two_steps();
    const FreshPlan fresh(cpu);
    ResNetTraining training(cpu, 8, images, half);
    const Plan plan = least_plan(Planner(training.model, training.step()));
    SCOPED_TRACE(plan);
    EXPECT_GT(plan.extra_matmul_flops, 0);
    apply_plan(training.model, plan);
    reset_peak_memory(cpu);
    EXPECT_TRUE(training.state_after_two_steps() == expected);
    EXPECT_EQ(memory_stats(cpu).peak_reserved_bytes, plan.peak_reserved_bytes);
    EXPECT_THAT(expected.at("layer4.1.bn2.num_batches_tracked"), ElementsAre(2));
  }
}

}  // namespace
}  // namespace halftape
