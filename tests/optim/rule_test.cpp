#include <cmath>

#include "support/resources.h"
#include "support/tensors.h"

// Optimisers that a user writes, and the weight average.

namespace halftape {
namespace {

struct ByRule : optim::Optimizer {
  ByRule(optim::Rule rule, const Tensors& params, const optim::OptimizerOptions& options = {})
      : Optimizer(std::move(rule), {{params}}, options) {}
};

/// AdamW with its default settings, under the names of the fused one.
optim::Rule adamw_rule() {
  return {"MyAdamW",
          {{"first_moment"}, {.name = "second_moment", .never_negative = true}},
          [](optim::Update& now) {
            Tensor& first = now.state.at("first_moment");
            Tensor& second = now.state.at("second_moment");
            first = 0.9 * first + 0.1 * now.grad;
            second = 0.999 * second + 0.001 * now.grad * now.grad;
            const Tensor spread = sqrt(second / (1 - pow(0.999, now.step))) + 1e-8;
            now.weight = now.weight -
                         now.lr * (now.weight_decay * now.weight + first / (1 - pow(0.9, now.step)) / spread);
          }};
}

HT_DEVICE_SUITE(Rules);

TEST_P(Rules, GetWhatAdamWGets) {
  const auto trained = [](optim::Optimizer&& optimizer) {
    LossScaler scaler({.init_scale = 8});
    const Tensors weights = optimizer.parameters();
    for (int step = 0; step < 5; ++step) {
      const Tensor x = wave({4100}, step).to(DType::f32).to(device()) + (step == 2 ? inf : 1);
      scaler.scale(sum(weights[0] * x) + (step == 3 ? 0 * sum(x) : sum(weights[1] * weights[1]))).backward();
      EXPECT_EQ(scaler.step(optimizer).skipped.item<bool>(), step == 2);
      scaler.update();
      optimizer.zero_grad();
    }
    StateDict state = optimizer.state_dict();
    state.emplace("weights", cat(weights));
    return state;
  };
  const auto weights = [] { return Tensors{zeros({4100}, trainable()), parameter({1, -2})}; };
  const optim::Schedule schedule = optim::warmup_cosine(2, 6);
  // Other noise rounds BF16, and a last bit can move a code by one.
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::f32, 1e-4}, {DType::bf16, 0x1p-5}, {DType::u8, 1e-2}}) {
    const StateDict fused = trained(
        optim::AdamW(weights(), {.lr = 0.1, .max_grad_norm = 3, .schedule = schedule, .state_dtype = dtype}));
    const StateDict by_rule = trained(ByRule(adamw_rule(), weights(), {0.1, 0.01, 3, schedule, dtype}));
    ASSERT_EQ(by_rule.size(), fused.size());
    for (const auto& [key, expected] : fused) {
      EXPECT_EQ(by_rule.at(key).dtype(), expected.dtype()) << key;
      EXPECT_TRUE(close_to(by_rule.at(key), expected, tolerance)) << key << ' ' << dtype;
    }
  }
}

TEST_P(Rules, StateMayHaveAShapeOfItsOwnAndLoads) {
  const optim::Rule row_sums{"Rows",
                             {{.name = "rows", .shape = [](const Shape& shape) { return Shape{shape[0]}; }}},
                             [](optim::Update& now) {
                               now.weight.sub_(unsqueeze(now.state.at("rows").add_(sum(now.grad, {1})), 1));
                             }};
  const Tensor w = zeros({2, 3}, trainable());
  w.set_grad(reshape(data({1, 2, 3, 4, 5, 6}), {2, 3}));
  ByRule first(row_sums, {w}, {.state_dtype = DType::bf16});
  first.step();
  EXPECT_EQ(first.state_dict().at("parameter.0.rows").dtype(), DType::f32);
  ByRule second(row_sums, {w});
  second.load_state_dict(first.state_dict());
  second.step();
  EXPECT_THAT(values_of(w), ElementsAre(-18, -18, -18, -45, -45, -45));
  EXPECT_EQ(second.step_count(), 2);
}

TEST_P(Rules, OneThatFailsAtItsLargestParameterChangesNothing) {
  const Tensors weights{parameter({1}), parameter({1, 1})};
  for (const Tensor& w : weights) w.set_grad(w.detach().clone());
  ByRule optimizer({"Odd",
                    {{"m"}},
                    [](optim::Update& now) {
                      now.weight.add_(1);
                      if (now.weight.numel() == 2) now.state.at("m") = now.lr;
                    }},
                   weights);
  const StateDict before = snapshot_of(optimizer.state_dict());
  EXPECT_ERROR(optimizer.step(), "Odd: expected the rule to leave 'm' as a [2] tensor");
  EXPECT_TRUE(same_state(optimizer.state_dict(), before));
  EXPECT_THAT(values_of(cat(weights)), Each(1));

  const auto nothing = [](optim::Update&) {};
  EXPECT_ERROR(ByRule({"Odd", {{"steps"}}, nothing}, weights), "'steps' cannot name state");
  EXPECT_ERROR(ByRule({"Odd", {{"m"}, {"m"}}, nothing}, weights), "'m' cannot name state");
  EXPECT_ERROR(ByRule({"Odd", {}, nullptr}, weights), "a rule with an update");
  EXPECT_ERROR(optim::Lion(weights, {.beta1 = 1}), "betas");
}

TEST_P(Rules, LionAndAnAverageRunDryAndInAGraph) {
  const ScriptedMemory memory(device(), true);
  const auto trained = [](bool graphed) {
    const Tensor w = wave({512}, 0).to(DType::f32).to(device()).set_requires_grad();
    optim::Lion optimizer({w}, {.lr = 0.1, .schedule = optim::warmup_cosine(2, 6)});
    const optim::WeightAverage average({w}, 0.5);
    const auto step = [&] {
      sum(w * w).backward();
      average.update(optimizer.step().skipped);
      optimizer.zero_grad();
    };
    StepGraph graph(step, device());
    if (graphed) {
      const DryRunReport report = dry_run(step, {.device = device()});
      EXPECT_NEAR(report.at_peak[MemoryCategory::optimizer], 2 * w.nbytes(), 64);
    }
    for (int i = 0; i < 4; ++i) graphed ? graph() : step();
    EXPECT_EQ(graph.stats().replays, graphed && device().is_cuda() ? 2 : 0) << graph.stats().obstacle;
    return Tensors{w, average.averages()[0]};
  };
  const Tensors graphed = trained(true);
  EXPECT_TRUE(same_bits(graphed, trained(false)));
}

TEST_P(Rules, AnAverageFollowsItsParametersUnlessTheStepWasSkipped) {
  const Tensor w = parameter({4, -8}, DType::bf16);
  const optim::WeightAverage average({w}, 0.75);
  w.detach().zero_();
  average.update();
  average.update(sum(data({1})) > 0);
  average.update(sum(data({0})) > 0);
  EXPECT_THAT(values_of(average.averages()[0]), ElementsAre(2.25, -4.5));

  const optim::WeightAverage loaded({w});
  loaded.load_state_dict(average.state_dict());
  loaded.copy_to({w});
  EXPECT_THAT(values_of(w), ElementsAre(2.25, -4.5));
  EXPECT_ERROR(loaded.copy_to({data({1})}), "expected tensor 0 to be [2]");
  EXPECT_ERROR(optim::WeightAverage({w}, 2), "a decay from 0 to 1");
}

}  // namespace
}  // namespace halftape
