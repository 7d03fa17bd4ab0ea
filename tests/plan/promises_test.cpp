#include <halftape/train/gpt.h>

#include "support/planning.h"
#include "support/tensors.h"

// What a plan promises beyond the one step that it was made from.

namespace halftape {
namespace {

/// Keeps an average of its weights, a hidden state, and a sum that its first step makes.
struct Carrying {
  Carrying() : model((manual_seed(2), nn::Sequential())) {
    for (const std::int64_t hidden : {24, 72, 40})
      model.push_back(
          nn::Sequential{nn::LayerNorm(16), nn::Linear(16, hidden), nn::GELU(), nn::Linear(hidden, 16)});
    optimizer.emplace(model.parameters(), optim::SGDOptions{.lr = 0.1});
    for (const Tensor& parameter : model.parameters()) averages.push_back(parameter.detach().clone());
  }

  void step() {
    const Tensor y = tanh(model(randn({64, 16}) + state));
    mean(y * y).backward();
    optimizer->step();
    optimizer->zero_grad();
    const NoGrad guard;
    before = std::move(state);
    state = y.detach();
    if (!total.defined()) total = ones({});
    total = total + sum(before);
    auto average = averages.begin();
    for (const Tensor& parameter : model.parameters()) {
      *average = *average * 0.9 + parameter * 0.1;
      ++average;
    }
  }

  std::vector<Floats> values_after(int steps) {
    for (int i = 0; i < steps; ++i) step();
    std::vector<Floats> values{values_of(state), values_of(before), values_of(total)};
    for (const Tensor& average : averages) values.push_back(values_of(average));
    return values;
  }

  nn::Sequential model;
  std::optional<optim::SGD> optimizer;
  Tensors averages;
  Tensor state = zeros({64, 16});
  Tensor before = ones({64, 16});
  Tensor total;
};

TEST(PlanPromises, StateThatLivesAcrossStepsSurvivesPlanningAndStaysInTheBudget) {
  const std::vector<Floats> expected = Carrying().values_after(300);
  const FreshPool pool(Device::cpu());
  Carrying run;
  const Tensor first_state = run.state;
  const Plan plan = least_plan({run.model, [&] { run.step(); }, {.chain = ""}});
  EXPECT_GT(plan.extra_cost, 0);
  EXPECT_TRUE(run.state.is_same(first_state) && !run.total.defined());
  apply_plan(run.model, plan);
  EXPECT_TRUE(run.values_after(300) == expected);
}

struct LateBuffer : nn::Module {
  Tensor forward(const Tensor& x) override {
    if (!count.defined()) count = register_buffer("count", zeros({}));
    return x * count.add_(1);
  }

  Tensor count;
};

TEST(PlanPromises, StateMadeOnFirstUseIsMadeAgainOrNamed) {
  LateBuffer module;
  dry_run([&] { module(ones({})); });
  EXPECT_TRUE(module.buffers().empty());
  EXPECT_EQ(module(ones({})).item<float>(), 1);

  Tensors moments;
  const Step step = [&] {
    if (moments.empty()) moments.push_back(zeros({3, 5}));
    moments[0].add_(1);
  };
  dry_run(step);
  EXPECT_ERROR(step(), "the f32 [3, 5] tensor on cpu was made in a dry run");
  EXPECT_ERROR(step(), "make it before planning");
}

TEST(PlanPromises, AVariableThatEndsInADryRunIsNotTouchedAfterIt) {
  const Tensor real = ones({2});
  auto held = std::make_unique<Tensors>(3, real);
  Tensor outer = real;
  dry_run([&] {
    dry_run([&] { outer = real * 2; });
    outer = outer + 1;
    if (held) held->at(1) = outer;
    held.reset();
  });
  EXPECT_TRUE(outer.is_same(real));
}

struct SmallGpt {
  SmallGpt(Device where, std::int64_t width)
      : device(where),
        model({.layers = 3, .width = width, .heads = 2, .max_length = longest, .vocab = 100, .dropout = 0.1}),
        optimizer(model.to(device).parameters()) {}

  void step(std::int64_t rows, std::int64_t length) {
    const Tensor tokens = zeros({rows, length}, {DType::i64, device});
    autocast([&] { return model.loss(tokens, tokens); })().backward();
    optimizer.step();
    optimizer.zero_grad();
  }

  static constexpr std::int64_t most_rows = 6;
  static constexpr std::int64_t longest = 24;
  Device device;
  train::Gpt model;
  optim::AdamW optimizer;
};

std::vector<Plan> plans_for_the_largest_batch(Device device, std::int64_t width) {
  const DryRun dry;
  set_memory_budget(device, as_needed);
  SmallGpt run(device, width);
  Planner planner(run.model, [&] { run.step(SmallGpt::most_rows, SmallGpt::longest); }, {.chain = "h"});
  const std::size_t least = planner.min_budget();
  const std::size_t most = planner.as_is(GiB).peak_reserved_bytes;
  return {planner.plan(least), planner.plan((3 * least + most) / 4), planner.plan(most)};
}

// In a dry run, whose pool refuses just what the real one would, so that every shape can be tried.
TEST(PlanPromises, APlanForTheLargestBatchHoldsForEverySmallerShape) {
  for (const Device device : {Device::cpu(), Device::cuda(15)}) {
    const FreshPool pool(Device::cpu());
    for (const std::int64_t width : {8, 24, 40, 256}) {
      for (const Plan& plan : plans_for_the_largest_batch(device, width)) {
        const DryRun dry;
        // Smaller tensors pack otherwise, and about one shape in 500 needs a little of this room.
        set_memory_budget(device, plan.peak_reserved_bytes + plan.peak_reserved_bytes / 32);
        SmallGpt run(device, width);
        apply_schedule(run.model, plan);
        reset_peak_memory(device);
        for (std::int64_t i = 0; i < SmallGpt::most_rows * SmallGpt::longest; ++i)
          EXPECT_NO_THROW(run.step(1 + i % SmallGpt::most_rows, 1 + i / SmallGpt::most_rows))
              << width << ' ' << i << ' ' << plan;
        EXPECT_LE(memory_stats(device).peak_bytes, plan.peak_bytes) << width << ' ' << plan;
      }
    }
  }
}

}  // namespace
}  // namespace halftape
