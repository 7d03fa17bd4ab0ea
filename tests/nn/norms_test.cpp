#include "support/planning.h"
#include "support/reference.h"
#include "support/resources.h"
#include "support/staging.h"
#include "support/tensors.h"

// The modules, and what becomes of running statistics when a step is replayed, captured or only planned.

namespace halftape {
namespace {

template <class Norm>
void expect_trained_as_in_pytorch(const std::string& name, Norm module, const Shape& shape, Device device) {
  SCOPED_TRACE(name);
  const auto batch = [&](const Tensor& values) { return values.to(DType::f32).to(device); };
  set_waves(module.to(device));
  for (int phase = 0; phase < 3; ++phase) module(batch((phase + 1) * wave(shape, phase) + phase));
  const Reference reference(name);
  EXPECT_TRUE(
      close_to(module.eval()(batch(wave(shape, 3))), reference.tensor("output"), tolerance_of(DType::f32)));
  const auto expected = reference.named_tensors("state");
  EXPECT_EQ(module.state_dict().size(), expected.size());
  for (const auto& [key, value] : module.state_dict())
    EXPECT_TRUE(close_to(value, expected.at(key), tolerance_of(DType::f32))) << key;
}

HT_DEVICE_SUITE(NormModules);

TEST_P(NormModules, MatchPyTorch) {
  expect_trained_as_in_pytorch("BatchNorm2d", nn::BatchNorm2d(3), {2, 3, 2, 2}, device());
  expect_trained_as_in_pytorch("BatchNorm1d_momentum",
                               nn::BatchNorm1d(3, {.eps = 0.1, .momentum = 0.7, .affine = false}), {4, 3},
                               device());
  expect_trained_as_in_pytorch("BatchNorm1d_average", nn::BatchNorm1d(2, {.momentum = std::nullopt}),
                               {2, 2, 3}, device());
  expect_trained_as_in_pytorch("BatchNorm1d_untracked", nn::BatchNorm1d(2, {.track_running_stats = false}),
                               {5, 2}, device());
  expect_trained_as_in_pytorch("GroupNorm", nn::GroupNorm(2, 4, {.eps = 0.1}), {2, 4, 2}, device());
  expect_trained_as_in_pytorch("GroupNorm_plain", nn::GroupNorm(1, 2, {.affine = false}), {2, 2, 3},
                               device());
}

TEST_P(NormModules, ResetTheirStatisticsAndExplainBadShapes) {
  nn::BatchNorm1d norm(2);
  const StateDict fresh = snapshot_of(norm.to(device()).state_dict());
  norm(randn({3, 2}, on()));
  EXPECT_EQ(norm.num_batches_tracked().item<std::int64_t>(), 1);
  norm.reset_running_stats();
  EXPECT_TRUE(same_state(norm.state_dict(), fresh));
  EXPECT_ERROR(norm(ones({2, 2, 2, 2})), "BatchNorm1d: expected [batch, channels] or");
  EXPECT_ERROR(nn::BatchNorm2d(2)(ones({2, 2, 2})),
               "BatchNorm2d: expected [batch, channels, height, width], got");
  EXPECT_ERROR(nn::GroupNorm(3, 4), "GroupNorm: expected a number of groups that divides 4 channels, got 3");
}

TEST_P(NormModules, PlainStatisticsMoveOnceUnderAnyReplay) {
  const Tensor x = randn({4, 3, 5}, trainable());
  const Tensor weight = randn({3}, trainable());
  const auto results = [&](int depth) {
    const Tensor running_mean = zeros({3}, on());
    const Tensor running_var = ones({3}, on());
    // It reads the statistics both before and after it moves them, twice.
    std::function<Tensor(const Tensor&)> layers = [=](const Tensor& input) {
      Tensor y = input;
      for (const bool training : {false, true, true, false})
        y = tanh(batch_norm(y, running_mean, running_var, weight, {}, {.training = training}));
      return y;
    };
    for (int i = 0; i < depth; ++i)
      layers = [inner = layers](const Tensor& input) { return checkpoint(inner, input); };
    const Tensor loss = sum(pow(layers(layers(x)), 3));
    grad({loss}, {x}, {.retain_graph = true});
    Tensors all = grad({loss}, {x, weight});
    all.insert(all.end(), {running_mean, running_var});
    return all;
  };
  for (const int depth : {1, 2}) EXPECT_TRUE(same_bits(results(depth), results(0))) << depth;
}

TEST(NormsOnTheCpu, StatisticsInTheCallersMemoryMoveOnceUnderAReplay) {
  float running_mean = 0;
  float running_var = 0;
  const auto norm = [mean = from_blob(&running_mean, {1}),
                     var = from_blob(&running_var, {1})](const Tensor& x) {
    return tanh(batch_norm(x, mean, var, {}, {}, {.training = true, .momentum = 0.5}));
  };
  sum(checkpoint(norm, from_vector({1.0, 5.0}, {2, 1}, {.requires_grad = true}))).backward();
  EXPECT_EQ(running_mean, 1.5);
  EXPECT_EQ(running_var, 4);
}

/// Two micro-batches a step, through both kinds of momentum.
struct NormedNet {
  explicit NormedNet(Device device)
      : model((manual_seed(1), nn::Sequential{block({}), block({.momentum = std::nullopt}), block({})})),
        optimizer(model.to(device).parameters(), {.lr = 0.1, .momentum = 0.9}),
        x(randn({2, 6, 4, 24}, {.device = device})) {}

  static nn::Sequential block(const nn::BatchNormModuleOptions& options) {
    return {nn::Linear(24, 24), nn::BatchNorm1d(4, options), nn::GELU()};
  }

  void step() {
    for (const int i : {0, 1}) mean(pow(model(squeeze(slice(x, 0, i, i + 1), 0)), 2)).backward();
    optimizer.step();
    optimizer.zero_grad();
  }

  StateDict after_steps(int count) {
    for (int i = 0; i < count; ++i) step();
    return model.state_dict();
  }

  nn::Sequential model;
  optim::SGD optimizer;
  Tensor x;
};

TEST_P(NormModules, CountEachMicroBatchOnceInACheckpoint) {
  NormedNet net(device());
  net.model.set_checkpoint_runs({{0, 3}, {0, 2}});
  net.model[1].set_checkpointed(true);
  const StateDict state = net.after_steps(2);
  EXPECT_TRUE(same_state(state, NormedNet(device()).after_steps(2)));
  EXPECT_EQ(state.at("1.1.num_batches_tracked").item<std::int64_t>(), 4);
}

TEST_P(NormModules, ReplayInTheModeOfTheirForward) {
  const auto results = [&](bool checkpointed) {
    NormedNet net(device());
    net.model.set_checkpointed(checkpointed);
    const Tensor loss = sum(pow(net.model(flatten(net.x, 0, 1)), 2));
    net.model.eval();
    Tensors all = grad({loss}, net.model.parameters());
    for (const Tensor& buffer : net.model.buffers()) all.push_back(buffer);
    return all;
  };
  EXPECT_TRUE(same_bits(results(true), results(false)));
}

HT_DEVICE_SUITE(TrainingWithNorms);

TEST_P(TrainingWithNorms, DryRunsAndPlanningLeaveTheStatistics) {
  NormedNet net(device());
  const StateDict before = snapshot_of(net.after_steps(1));
  net.model[0].set_checkpointed(true);
  const Step step = [&] { net.step(); };
  dry_run(step, {.model = &net.model});
  least_plan(Planner(net.model, step));
  plan_memory(net.model, step, GiB, {.measure_time = true});
  EXPECT_TRUE(same_state(net.model.state_dict(), before));
  EXPECT_TRUE(same_state(net.after_steps(1), NormedNet(device()).after_steps(2)));
}

TEST_P(TrainingWithNorms, AGraphMovesTheStatisticsAtEachLaunch) {
  const ScriptedMemory memory(device(), true);  // With no cache there is nothing to capture into.
  const StateDict expected = NormedNet(device()).after_steps(4);
  for (const bool checkpointed : {false, true}) {
    NormedNet net(device());
    net.model.set_checkpointed(checkpointed);
    StepGraph graph([&] { net.step(); }, device());
    for (int i = 0; i < 4; ++i) graph();
    EXPECT_TRUE(same_state(net.model.state_dict(), expected));
    EXPECT_EQ(graph.stats().replays, device().is_cuda() ? 2 : 0) << graph.stats().obstacle;
  }
}

TEST_P(TrainingWithNorms, ThePlannerRecomputesAScanThatMovesPlainStatistics) {
  const Tensor weight = randn({4}, trainable());
  const Tensor running_mean = zeros({4}, on());
  const Tensor running_var = ones({4}, on());
  const Tensor start = randn({4, 4, 256}, on());
  int replays = 0;
  const Step step = [&] {
    sum(scan("layers", 6, start, [&](std::int64_t, const Tensor& x) {
      replays += is_recomputing() ? 1 : 0;
      return tanh(tanh(batch_norm(x, running_mean, running_var, weight, {}, {.training = true})));
    })).backward();
    weight.set_grad({});
  };
  const auto statistics_after_a_step = [&] {
    running_mean.fill_(0);
    running_var.fill_(1);
    replays = 0;
    step();
    return values_of(cat({running_mean, running_var}));
  };
  const Floats expected = statistics_after_a_step();
  const FreshPlan fresh(device());
  apply_schedule(least_plan(Planner(step, {.offload = false})));
  EXPECT_EQ(statistics_after_a_step(), expected);
  EXPECT_GT(replays, 0);
}

TEST_P(TrainingWithNorms, StatisticsMayWaitAwayFromTheDevice) {
  const auto state = [&](bool away) {
    manual_seed(1);
    nn::Sequential model{nn::BatchNorm1d(300), nn::ReLU(), nn::BatchNorm1d(300)};
    model.to(device()).set_save_option({.policy = SavePolicy::cheap(), .checkpoint = true});
    const Staging staging(device(), 0);
    for (const Tensor& buffer : model.buffers()) set_home(buffer, away ? Home::file : Home::device);
    for (int i = 0; i < 2; ++i) sum(pow(model(randn({3, 300}, on())), 3)).backward();
    StateDict all = snapshot_of(model.state_dict());
    all["gradients"] = cat(gradients_of(model.parameters()));
    return all;
  };
  EXPECT_TRUE(same_state(state(true), state(false)));
}

}  // namespace
}  // namespace halftape
