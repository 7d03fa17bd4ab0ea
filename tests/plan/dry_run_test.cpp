#include "support/chain.h"
#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

HT_DEVICE_SUITE(DryRunOn);

TEST_P(DryRunOn, PredictsBothPeaksToTheByteAndChangesNothing) {
  for (unsigned seed = 0; seed < (device().is_cpu() ? 12 : 2); ++seed) {
    SCOPED_TRACE(seed);
    RandomChain untouched(seed, device());
    untouched.peaks();

    RandomChain chain(seed, device());
    if (seed % 2 == 1) chain.model.set_checkpoint_runs({{0, 3}, {1, 2}});
    const MemoryStats before = memory_stats(device());
    const DryRunReport report = dry_run(chain.step(), {.model = &chain.model});
    EXPECT_EQ(memory_stats(device()).allocations, before.allocations);
    const MemoryStats real = chain.peaks();
    EXPECT_EQ(report.peak_bytes, real.peak_bytes);
    EXPECT_EQ(report.peak_reserved_bytes, real.peak_reserved_bytes);
    EXPECT_EQ(to_string(report.at_peak), to_string(real.at_peak));
    EXPECT_TRUE(same_state(chain.model.state_dict(), untouched.model.state_dict()));
  }
}

TEST_P(DryRunOn, CoversImageOps) {
  nn::Sequential model{nn::Conv2d(2, 3, 3), nn::MaxPool2d(2), nn::AvgPool2d(2), nn::Flatten(),
                       nn::Linear(12, 2)};
  model.to(device());
  const Step step = [&] {
    sum(softmax(model(ones({2, 2, 10, 10}, trainable())) + arange(2, on()), 1)).backward();
    model.zero_grad();
  };
  const DryRunReport report = dry_run(step, {.device = device()});
  reset_peak_memory(device());
  step();
  EXPECT_EQ(report.peak_bytes, memory_stats(device()).peak_bytes);
  EXPECT_EQ(report.matmul_flops, 3 * 2 * 2 * (3 * 18 * 64 + 12 * 2));
}

TEST(DryRuns, NeedNeitherTheDeviceNorTheMemory) {
  const Device absent = Device::cuda(15);
  const DryRun dry;
  nn::Sequential model{nn::Linear(1 << 20, 1 << 20, {.bias = false}), nn::ReLU()};
  model.to(absent);
  const Step step = [&] {
    const StreamGuard guard(Stream::create(absent));
    const MemoryMonitor monitor("step", MemoryManager({.device = absent}));
    sum(model(zeros({8, 1 << 20}, {.device = absent}))).backward();
    synchronize(absent);
    model.zero_grad();
    empty_cache(absent);
  };
  step();
  constexpr std::size_t weight = 4096 * GiB;
  EXPECT_EQ(memory_stats(absent).at_peak[MemoryCategory::gradients], weight);
  EXPECT_EQ(memory_stats(absent).at_peak[MemoryCategory::workspace], 32 * MiB);
  EXPECT_EQ(memory_stats(absent).live_bytes, weight);
  EXPECT_EQ(default_dtype(true, absent), DType::bf16);
  const DryRun older(AbsentGpu{75});
  EXPECT_EQ(default_dtype(true, absent), DType::f16);
}

TEST(DryRuns, ReportEachModuleAndATimeline) {
  nn::Sequential model{nn::Linear(64, 256, {.bias = false}), nn::GELU(), nn::Linear(256, 8, {.bias = false})};
  model[0].set_checkpointed(true);
  const DryRunReport report = dry_run(
      [&] {
        sum(model(ones({1024, 64}))).backward();
        model.zero_grad();
        empty_cache(Device::cpu());
        reset_peak_memory(Device::cpu());
      },
      {.model = &model});
  ASSERT_EQ(report.modules.size(), 4U);
  EXPECT_EQ(report.modules[1].name, "0");
  EXPECT_EQ(report.modules[1].weight_bytes, 64U * 256 * 4);
  EXPECT_EQ(report.modules[1].matmul_flops, 2 * 2 * 1024 * 64 * 256);  // Its input needs no gradient.
  EXPECT_EQ(report.modules[3].matmul_flops, 3 * 2 * 1024 * 256 * 8);
  EXPECT_EQ(report.modules[0].matmul_flops, report.matmul_flops);
  EXPECT_EQ(report.modules[1].bytes_at_peak, 1024U * 256 * 4);

  std::size_t highest = 0;
  for (const TimelinePoint& point : report.timeline) {
    std::size_t total = 0;
    for (const MemoryCategory category : memory_categories) total += point.live[category];
    highest = std::max(highest, total);
  }
  EXPECT_EQ(highest, report.peak_bytes);
  EXPECT_TRUE(std::ranges::is_sorted(report.timeline, {}, &TimelinePoint::progress));
  EXPECT_EQ(report.timeline.back().progress, 1);
}

TEST(DryRuns, ReadingAValueIsAClearError) {
  const Tensor real = ones({2});
  Tensor escaped;
  EXPECT_ERROR(dry_run([&] { sum(real).item<float>(); }), "a dry run computes no values");
  EXPECT_ERROR(dry_run([&] { real.data_ptr(); }), "is_dry_run()");
  dry_run([&] { escaped = real.mul_(3) * 2; });
  EXPECT_ERROR(values_of(escaped), "made in a dry run");
  EXPECT_THAT(values_of(real), ElementsAre(1, 1));
  EXPECT_FALSE(is_dry_run());

  Tensors leaked;
  EXPECT_ERROR(dry_run([&] { leaked.push_back(empty({MiB})); }, {.device = Device::cpu()}), "keep a tensor");
  nn::LazyLinear lazy(2);
  EXPECT_ERROR(dry_run([&] { lazy(real); }), "materialize_lazy_params");
}

TEST(DryRuns, ARealModelMayVisitAnotherDeviceAndKeepsItsGradients) {
  RandomChain chain(3, Device::cpu());
  const Autocast amp;  // Its cache of casts outlives the dry run.
  chain.backward(2);
  const Tensors gradients = gradients_of(chain.model.parameters());
  {
    const DryRun dry;
    chain.model.to(chain.device = Device::cuda(15));
    chain.optimizer->set_lr(7);
    chain.model.eval();
    chain.model[1].set_checkpointed(true);
    chain.model.set_checkpoint_runs({{0, 2}});
    chain.take_step(2);
  }
  chain.device = Device::cpu();
  EXPECT_TRUE(same_bits(gradients_of(chain.model.parameters()), gradients));
  EXPECT_EQ(chain.optimizer->lr(), 1e-3);
  EXPECT_TRUE(chain.model[1].is_training() && !chain.model[1].is_checkpointed() &&
              chain.model.checkpoint_runs().empty());
  chain.take_step(2);
  EXPECT_EQ(chain.optimizer->step_count(), 1);
}

}  // namespace
}  // namespace halftape
