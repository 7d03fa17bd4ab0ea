#include <thread>

#include "support/tensors.h"

namespace halftape {
namespace {

HT_DEVICE_SUITE(Anomalies);

/// Without libbacktrace, the message must say why it has no line.
std::string mention_of(int line) {
  return HALFTAPE_BACKTRACE != 0 ? "anomaly_test.cpp:" + std::to_string(line) + '\n' : "without libbacktrace";
}

TEST_P(Anomalies, NameTheForwardOpAndItsLine) {
  const DetectAnomaly guard;
  const Tensor x = reshape(data({1, 2, -3, -4}), {2, 2});
  const auto [message, line] = std::pair(error_of([&] { exp(log(x)); }), __LINE__);
  EXPECT_THAT(message,
              HasSubstr("log made NaN in 2 of the 4 elements of its result (f32 [2, 2], first at [1, 0])"));
  EXPECT_THAT(message, HasSubstr(mention_of(line)));
}

TEST_P(Anomalies, NameTheBackwardOpAndTheLineThatRecordedIt) {
  const DetectAnomaly guard;
  const auto [root, line] = std::pair(sqrt(parameter({4, 0}) * 2), __LINE__);
  try {
    sum(root + 1).backward();
    FAIL();
  } catch (const Anomaly& anomaly) {
    EXPECT_EQ(anomaly.details().op, "sqrt");
    EXPECT_TRUE(anomaly.details().in_backward);
    EXPECT_THAT(
        anomaly.what(),
        HasSubstr("the backward of sqrt made infinity in 1 of the 2 elements of the gradient of input 0"));
    EXPECT_THAT(anomaly.what(), HasSubstr(mention_of(line)));
  }
}

TEST(AnomalyMode, GivesTheUsersLineForAnOpDeepInAModule) {
  nn::Sequential model{nn::Linear(1, 1)};
  model.parameters()[0].detach().fill_(1e30);
  model[0].set_checkpointed(true);
  const DetectAnomaly guard;
  const auto [message, line] = std::pair(error_of([&] { model(full({1}, 1e30)); }), __LINE__);
  EXPECT_THAT(message, HasSubstr("linear made infinity"));
  EXPECT_THAT(message, HasSubstr(mention_of(line)));
  EXPECT_THAT(message,
              ::testing::Not(::testing::ContainsRegex("(module|sequential|matmul)\\.(h|cpp)|std_function")));
}

TEST_P(Anomalies, LetAMasksInfinityPass) {
  const DetectAnomaly guard;
  const Tensor scores = parameter({1, 2});
  const Tensor first = data({1, 0}) > 0;
  sum(softmax(where(first, scores, -inf), 0) + softmax(scores + data({0, -inf}), 0)).backward();
  EXPECT_THAT(values_of(scores.grad()), Each(0));
  EXPECT_ERROR(data({inf}) * 0,
               "mul made NaN in 1 of the 1 elements of its result (f32 [1], first at [0]), from an infinity");
}

TEST(AnomalyMode, SeesAnOverflowBesideAMask) {
  const DetectAnomaly guard;
  const Tensor masked = from_vector(Floats{-inf, 3e38F}, {2});
  EXPECT_ERROR(masked * 2, "infinity in 1 of the 2 elements of its result (f32 [2], first at [1])");
  EXPECT_NO_THROW(cat({masked, masked}));
}

TEST(AnomalyMode, LetsAScalerSkipAnOverflowWhenBackwardIsOff) {
  const Tensor weight = zeros({2}, {.requires_grad = true});
  optim::SGD optimizer({weight}, {.lr = 1});
  LossScaler scaler;
  const DetectAnomaly guard({.backward = false});
  scaler.scale(sum(sqrt(weight) * arange(2))).backward();  // NaN and infinity.
  scaler.unscale(optimizer);
  EXPECT_TRUE(scaler.step(optimizer).skipped.item<bool>());
}

TEST_P(Anomalies, CatchHalfOverflowButNotALargeSum) {
  const DetectAnomaly guard;
  EXPECT_ERROR(
      std::ignore = data({1, 65520}).to(DType::f16),
      "cast made infinity in 1 of the 2 elements of its result (f16 [2], first at [1]; f16 ends at 65504)");
  EXPECT_THAT(values_of(data({3e38F, 3e38F}) * 1), Each(3e38F));
}

TEST(AnomalyMode, DoesNotBlameAnOpForWhatItWasGiven) {
  const Tensor x = ones({1}, {.requires_grad = true});
  const Tensor bad = full({1}, not_a_number);
  const DetectAnomaly guard;
  EXPECT_ERROR(x + bad, "add was given NaN in 1 of the 1 elements of input 1");
  EXPECT_ERROR(exp(x).backward(bad), "the backward of exp was given NaN");
  x.set_grad(bad);
  EXPECT_ERROR(exp(x).backward(), "found NaN in 1 of the 1 elements of the grad() that input 0 already had");
}

TEST(AnomalyMode, SeesWritesInPlace) {
  const Tensor stale = full({2}, not_a_number);
  const DetectAnomaly guard;
  slice(stale, 0, 0, 1).fill_(-inf).add_(1);
  EXPECT_ERROR(ones({1}).div_(0), "div_ made infinity");
}

TEST(AnomalyMode, SeesASumOfGradientsThatOverflowsInsideAMatmul) {
  const Tensor weight = ones({1, 1}, {.requires_grad = true});
  const DetectAnomaly guard;
  const auto pass = [&] { linear(full({1}, 3e38), weight).backward(); };
  pass();
  EXPECT_ERROR(pass(),
               "the backward of linear made infinity in 1 of the 1 elements of the gradient of input 1");
}

TEST(AnomalyMode, NamesACustomFunctionWhoseBackwardFails) {
  const Function broken{
      "broken", [](ForwardContext&, const Tensors& x) -> Tensors { return {x[0] * 1}; },
      [](const BackwardContext&, const Tensors& grads) -> Tensors { return {log(-grads[0])}; }};
  const Tensor recorded_earlier = broken({ones({1}, {.requires_grad = true})})[0];
  const DetectAnomaly guard;
  const std::string message = error_of([&] { recorded_earlier.backward(); });
  EXPECT_THAT(message, HasSubstr("the backward of broken made NaN"));
  EXPECT_THAT(message, HasSubstr("no source line"));
}

TEST(AnomalyMode, LeavesAloneOtherThreadsDryRunsAndWhatIsSwitchedOff) {
  const auto log_of_zero = [] { return log(zeros({1}, {.requires_grad = true})); };
  const auto backward_only = detect_anomaly([&] { log_of_zero().backward(); }, {.forward = false});
  EXPECT_ERROR(backward_only(), "the backward of log");

  const DetectAnomaly guard({.backward = false});
  const Tensor x = zeros({1}, {.requires_grad = true});
  sqrt(x).backward();
  EXPECT_THAT(values_of(x.grad()), Each(inf));
  std::thread([&] { EXPECT_THAT(values_of(log_of_zero()), Each(-inf)); }).join();
  const DryRun dry;
  EXPECT_NO_THROW(log_of_zero());
}

}  // namespace
}  // namespace halftape
