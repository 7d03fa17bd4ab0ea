#include "support/resources.h"
#include "support/tensors.h"

namespace halftape {
namespace {

/// Adds a true gradient to `w`, scaled.
void add_gradient(LossScaler& scaler, const Tensor& w, const Floats& gradient) {
  scaler.scale(sum(w * from_vector(gradient, w.shape(), {.device = w.device()}))).backward();
}

/// One whole iteration. Returns whether it was skipped.
bool iterate(LossScaler& scaler, optim::Optimizer& optimizer, float gradient) {
  add_gradient(scaler, optimizer.parameters()[0], {gradient});
  const optim::StepResult result = scaler.step(optimizer);
  scaler.update();
  optimizer.zero_grad();
  return result.skipped.item<bool>();
}

HT_DEVICE_SUITE(Scaler);

TEST_P(Scaler, FollowsPyTorchsRule) {
  LossScaler scaler({.init_scale = 8, .growth_interval = 3});
  const LossScaler handle = scaler;
  optim::SGD optimizer({parameter({0})});
  Floats scales;
  for (const int overflow : {0, 0, 1, 0, 0, 0, 1, 1}) {
    EXPECT_EQ(iterate(scaler, optimizer, overflow != 0 ? inf : 1), overflow != 0);
    scales.push_back(handle.get_scale());
  }
  EXPECT_THAT(scales, ElementsAre(8, 8, 4, 4, 4, 8, 4, 2));
}

TEST_P(Scaler, ClipsTheUnscaledSumOfAWindow) {
  for (const bool unscale_first : {false, true}) {
    const Tensor w = parameter({0, 0});
    optim::SGD optimizer({w}, {.lr = 1, .max_grad_norm = 1});
    LossScaler scaler;
    for (int i = 0; i < 2; ++i) add_gradient(scaler, w, {1.5, 2});
    if (unscale_first) {
      scaler.unscale(optimizer);
      EXPECT_ERROR(scaler.unscale(optimizer), "already been unscaled");
      EXPECT_ERROR(add_gradient(scaler, w, {1, 1}), "would add scaled gradients");
      EXPECT_THAT(values_of(w.grad()), ElementsAre(3, 4));
    }
    EXPECT_EQ(scaler.step(optimizer).grad_norm.item<float>(), 5);
    EXPECT_ERROR(scaler.step(optimizer), "already stepped");
    EXPECT_ERROR(scaler.unscale(optimizer), "already stepped");
    EXPECT_THAT(values_of(w), ElementsAre(FloatNear(-0.6f, 1e-6f), FloatNear(-0.8f, 1e-6f)));
  }
}

TEST_P(Scaler, ASkippedStepChangesNothing) {
  const Tensor w = parameter({1});
  optim::AdamW optimizer({w}, {.lr = 0.2, .weight_decay = 0.5, .schedule = optim::warmup_cosine(2, 10)});
  LossScaler scaler;
  EXPECT_TRUE(iterate(scaler, optimizer, inf));
  EXPECT_EQ(w.item<float>(), 1);
  EXPECT_EQ(optimizer.step_count(), 0);
  EXPECT_EQ(optimizer.lr(), 0.1);
  EXPECT_EQ(scaler.get_scale(), 32768);
  EXPECT_FALSE(iterate(scaler, optimizer, 1));
  EXPECT_NEAR(w.item<float>(), 0.9 - 0.1 * 0.5, 1e-6);  // Adam's first step, and the decay.
}

TEST_P(Scaler, OnlyTheOptimizerThatOverflowedSkips) {
  const Tensors w{parameter({1}), parameter({1}), parameter({1})};
  std::array optimizers{optim::SGD({w[0]}, {.lr = 1}), optim::SGD({{.params = {w[1]}}}, {.lr = 1}),
                        optim::SGD({w[2]})};
  LossScaler scaler;
  add_gradient(scaler, w[0], {inf});
  add_gradient(scaler, w[1], {0.5});
  const auto skips = [&](int i) { return scaler.step(optimizers[i]).skipped.item<bool>(); };
  const std::array skipped{skips(0), skips(1), skips(2)};
  scaler.update();
  EXPECT_THAT(skipped, ElementsAre(true, false, false));
  EXPECT_THAT(values_of(cat(w)), ElementsAre(1, 0.5, 1));
  EXPECT_EQ(optimizers[2].step_count(), 0);
  EXPECT_EQ(scaler.get_scale(), 32768);
}

TEST_P(Scaler, GrowthStopsShortOfInfinity) {
  LossScaler scaler({.init_scale = 0x1p127, .growth_interval = 2});
  optim::SGD optimizer({parameter({0})});
  for (const int tracker : {1, 0}) {
    EXPECT_FALSE(iterate(scaler, optimizer, 0.5));
    EXPECT_EQ(scaler.growth_tracker(), tracker);
    EXPECT_EQ(scaler.get_scale(), 0x1p127f);
  }
}

TEST_P(Scaler, BackingOffHasAFloor) {
  LossScaler scaler;
  optim::SGD optimizer({parameter({0})});
  for (int step = 0; step < 200; ++step) ASSERT_TRUE(iterate(scaler, optimizer, not_a_number));
  EXPECT_EQ(scaler.get_scale(), 0x1p-14f);
  EXPECT_FALSE(iterate(scaler, optimizer, 1));
}

TEST_P(Scaler, AnOverflowFoundByUnscaleSurvivesClamping) {
  const Tensor w = parameter({1});
  optim::SGD optimizer({w});
  LossScaler scaler;
  add_gradient(scaler, w, {inf});
  scaler.unscale(optimizer);
  w.grad().fill_(1);
  EXPECT_TRUE(scaler.step(optimizer).skipped.item<bool>());
}

TEST_P(Scaler, NoGradientIsUnscaledTwiceOrNever) {
  const Tensor w = parameter({1});
  optim::SGD optimizer({w}, {.lr = 0.25});
  optim::SGD sharing({w});
  LossScaler scaler;
  add_gradient(scaler, w, {1});
  scaler.unscale(optimizer);
  EXPECT_ERROR(scaler.unscale(sharing), "for another optimiser");
  EXPECT_ERROR(scaler.step(sharing), "for another optimiser");
  optimizer.zero_grad();
  EXPECT_ERROR(add_gradient(scaler, w, {1}), "call step or update");
  scaler.update();
  iterate(scaler, optimizer, 1);
  EXPECT_EQ(w.item<float>(), 0.75);
}

TEST_P(Scaler, DisabledItIsAPlainStep) {
  LossScaler scaler({.enabled = false});
  const Tensor w = parameter({1});
  optim::SGD optimizer({w}, {.lr = 0.25});
  EXPECT_FALSE(iterate(scaler, optimizer, 1));
  EXPECT_EQ(w.item<float>(), 0.75);
  EXPECT_EQ(scaler.get_scale(), 1);
  EXPECT_EQ(LossScaler().scale(data({2}, DType::f16)).item<float>(), 131072);
  EXPECT_ERROR(LossScaler({.growth_factor = 1}), "growth_factor");
  EXPECT_ERROR(LossScaler({.backoff_factor = 1}), "backoff_factor");
}

TEST_P(Scaler, AnUpdateThatWasShownNothingWarnsOnce) {
  LossScaler scaler;
  optim::SGD optimizer({parameter({1})});
  const CapturedLog log;
  iterate(scaler, optimizer, 1);
  LossScaler({.enabled = false}).update();
  EXPECT_TRUE(log.lines.empty());
  for (int i = 0; i < 2; ++i) {
    add_gradient(scaler, optimizer.parameters()[0], {inf});
    scaler.update();
  }
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("call scaler.step(optimizer)")));
}

}  // namespace
}  // namespace halftape
