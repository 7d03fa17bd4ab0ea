#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "support/tensors.h"

namespace halftape {
namespace {

using ::testing::IsNan;

/// Each element is within `tolerance` of its own expected value.
void expect_accurate(const Tensor& actual, const Floats& inputs, double (*expected)(double),
                     double tolerance) {
  const Floats values = values_of(actual);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double wanted = expected(inputs[i]);
    ASSERT_NEAR(values[i], wanted, tolerance * std::abs(wanted)) << inputs[i];
  }
}

HT_DEVICE_SUITE(Elementwise);

TEST_P(Elementwise, SinAndCosAreAccurateAtEveryMagnitude) {
  // The first two are nearer than most floats to a multiple of pi / 2.
  Floats angles{0x1.f37c8ap+95f, 252.898209f, 3.14159274f, 1.57079637f, 0};
  for (std::uint32_t bits = 0x00800000; bits < 0x7F800000; bits += 0x000FFFF1)
    angles.insert(angles.end(), {std::bit_cast<float>(bits), -std::bit_cast<float>(bits + 7)});
  expect_accurate(
      sin(data(angles)), angles, [](double x) { return std::sin(x); }, 2.5e-7);
  expect_accurate(
      cos(data(angles)), angles, [](double x) { return std::cos(x); }, 2.5e-7);
  EXPECT_THAT(values_of(sin(data({inf, -inf, not_a_number}))), Each(IsNan()));
  EXPECT_THAT(values_of(cos(data({inf, -inf, not_a_number}))), Each(IsNan()));
}

TEST_P(Elementwise, SmallResultsKeepTheirDigits) {
  Floats range;
  for (int i = -800; i < 200; ++i) range.push_back(static_cast<float>(i) / 10);
  expect_accurate(
      softplus(data(range)), range, [](double x) { return std::log1p(std::exp(x)); }, 5e-7);
  Floats inputs{1e-30f, -1e-10f, 1e-5f, 20, 88};
  for (int i = -999; i < 5000; i += 2) inputs.push_back(static_cast<float>(i) / 1000);
  expect_accurate(
      expm1(data(inputs)), inputs, [](double x) { return std::expm1(x); }, 3e-7);
  inputs.insert(inputs.end(), {1e7f, 3e38f, -0.99999994f});
  expect_accurate(
      log1p(data(inputs)), inputs, [](double x) { return std::log1p(x); }, 3e-7);
  expect_accurate(
      erf(data(inputs)), inputs, [](double x) { return std::erf(x); }, 3e-7);
}

TEST_P(Elementwise, InfinitiesAndNanGoThrough) {
  const Tensor x = parameter({-inf, 1, inf, not_a_number});
  EXPECT_THAT(values_of(isfinite(x)), ElementsAre(0, 1, 0, 0));
  EXPECT_THAT(values_of(erf(x)), ElementsAre(-1, FloatNear(0.8427008, 1e-7), 1, IsNan()));
  EXPECT_THAT(values_of(expm1(x - 1)), ElementsAre(-1, 0, inf, IsNan()));
  EXPECT_THAT(values_of(log1p(x - 2)), ElementsAre(IsNan(), -inf, inf, IsNan()));
  EXPECT_THAT(values_of(softplus(x, {.threshold = 0})), ElementsAre(0, 1, inf, IsNan()));
  EXPECT_THAT(values_of(clamp(x, 0, 2)), ElementsAre(0, 1, 2, IsNan()));
  EXPECT_THAT(values_of(clamp(x, not_a_number)), Each(IsNan()));
  EXPECT_THAT(values_of(grad({sum(clamp(x, 0))}, {x})[0]), ElementsAre(0, 1, 1, 0));
}

TEST_P(Elementwise, ClampTakesAnyMixOfBounds) {
  constexpr std::int64_t huge = (std::int64_t{1} << 60) + 1;
  EXPECT_THAT(clamp(indices({-huge, 3, huge}), {}, huge - 1).to_vector<std::int64_t>(),
              ElementsAre(-huge, 3, huge - 1));
  EXPECT_THAT(values_of(clamp(indices({0, 3}), 0.5)), ElementsAre(0.5, 3));
  EXPECT_EQ(clamp(indices({0}), ones({}, on(DType::f16)), ones({1}, on(DType::bf16))).dtype(), DType::bf16);
  EXPECT_EQ(clamp(indices({0}), ones({}, on(DType::f16)), 2.5).dtype(), DType::f16);
  const Tensor x = data({0, 5});
  const Tensor bound = data({1, 2});
  EXPECT_THAT(values_of(clamp(x, bound, 4)), ElementsAre(1, 4));
  using std::clamp;
  EXPECT_THAT(values_of(clamp(x, bound, bound)), ElementsAre(1, 2));
  EXPECT_THAT(values_of(clamp(x, {}, bound)), ElementsAre(0, 2));
  EXPECT_ERROR(clamp(x, Tensor(), Tensor()), "clamp: expected a min, a max or both");
  EXPECT_ERROR(clamp(x, zeros({3}, on())), "clamp");
}

TEST_P(Elementwise, LerpIsExactAtItsEndsAndChecksItsWrite) {
  const Tensor x = data({1e8, 0, 4});
  EXPECT_THAT(values_of(x.lerp_(data({1}), data({1, 0.25, 0}))), ElementsAre(1, 0.25, 4));
  EXPECT_THAT(values_of(x.lerp_(slice(x, 0, 0, 1), 0.5)), ElementsAre(1, 0.625, 2.5));
  EXPECT_ERROR(x.lerp_(x, parameter({1})), "NoGrad");
  EXPECT_ERROR(x.lerp_(x, data({1, 2})), "does not broadcast");
  EXPECT_ERROR(indices({1}).lerp_(indices({2}), 1), "lerp_: expected a floating type");
}

TEST_P(Elementwise, AutocastRaisesWhatPyTorchDoes) {
  const Tensor x = data({1, 2}, DType::bf16);
  const Autocast scope(DType::bf16);
  for (const Tensor& y : {rsqrt(x), log1p(x), expm1(x), softplus(x), logsumexp(x, 0), norm(x)})
    EXPECT_EQ(y.dtype(), DType::f32);
  for (const Tensor& y : {sin(x), cos(x), erf(x), clamp(x, 0.5), leaky_relu(x), min(x), var(x)})
    EXPECT_EQ(y.dtype(), DType::bf16);
}

TEST_P(Elementwise, ModulesCallTheirOps) {
  const Tensor x = data({-2, 0.5, 3});
  EXPECT_TRUE(same_bits({nn::LeakyReLU(0.2)(x), nn::Softplus({.beta = 2})(x), nn::SiLU()(x), nn::Sigmoid()(x),
                         nn::Tanh()(x), nn::Identity()(x)},
                        {leaky_relu(x, 0.2), softplus(x, {.beta = 2}), silu(x), sigmoid(x), tanh(x), x}));
  EXPECT_ERROR(softplus(x, {.beta = 0}), "softplus: expected a beta");
}

HT_DEVICE_SUITE(Statistics);

TEST_P(Statistics, MatchTheirFormulasInEveryLayout) {
  // Rows and columns, whole and in pieces, with lengths that leave rows unaligned.
  for (const Shape& shape : {Shape{3, 67, 1}, {2, 4099, 1}, {2, 261, 3}, {2, 5, 259}, {70, 3, 1}}) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      SCOPED_TRACE(::testing::Message() << shape << " of " << dtype);
      const Tensor x = (wave(shape, 1) * 4).to(dtype).to(device()).set_requires_grad();
      const Tensor wide = x.detach().to(Device::cpu()).to(DType::f64).set_requires_grad();
      const auto expect_same = [&](const Tensor& actual, const Tensor& expected) {
        EXPECT_TRUE(close_to(actual, expected, tolerance_of(dtype)));
        EXPECT_TRUE(
            close_to(grad({sum(actual)}, {x})[0], grad({sum(expected)}, {wide})[0], tolerance_of(dtype)));
      };
      expect_same(var(x, 1), sum(pow(wide - mean(wide, 1, true), 2), 1) / (shape[1] - 1));
      expect_same(logsumexp(x, 1), log(sum(exp(wide), 1)));
      expect_same(norm(x, 2, 1), sqrt(sum(wide * wide, 1)));
      expect_same(norm(x, 3, 1), pow(sum(pow(abs(wide), 3), 1), 1.0 / 3));
      EXPECT_TRUE(same_bits({norm(x, inf, 1), min(x, 1).values, argmin(x, 1)},
                            {max(abs(x), 1).values, -max(-x, 1).values, argmax(-x, 1)}));
    }
  }
}

TEST_P(Statistics, MinFindsTheLeastOfAnyType) {
  constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
  EXPECT_EQ(min(indices({4, lowest, -3})).item<std::int64_t>(), lowest);
  EXPECT_EQ(min(arange(40001, {.device = device()}) + 7).item<int>(), 7);
  EXPECT_EQ(min(data({9, 200}).to(DType::u8)).item<int>(), 9);
  EXPECT_THAT(min(data({1, not_a_number, 0})).item<float>(), IsNan());
  EXPECT_EQ(argmin(data({1, not_a_number, 0})).item<int>(), 1);
  EXPECT_ERROR(min(zeros({0}, on())), "min: there is no minimum");
}

TEST_P(Statistics, VarianceIsAsAccurateFarFromZero) {
  // Whole numbers, so that moving them is exact.
  const Tensor near = (wave({2500, 2}, 0) * 9).to(DType::i32).to(DType::f32).to(device()).set_requires_grad();
  const Tensor far = (near + 8e6).detach().set_requires_grad();
  for (const Dims& dims : {Dims{0}, Dims{}}) {
    EXPECT_TRUE(same_bits({var(far, dims), grad({sum(var(far, dims))}, {far})[0]},
                          {var(near, dims), grad({sum(var(near, dims))}, {near})[0]}));
  }
  EXPECT_EQ(var(full({99}, 3e37, on()), {.correction = 0}).item<float>(), 0);
}

TEST_P(Statistics, LogSumExpIsRightWithInfinities) {
  const Tensor x = parameter({-inf, -inf, -inf, 3, 1e30, -1e30, inf, inf, inf, -inf, not_a_number, inf});
  const Tensor y = logsumexp(reshape(x, {6, 2}), 1);
  EXPECT_THAT(values_of(y), ElementsAre(-inf, 3, 1e30f, inf, inf, IsNan()));
  EXPECT_THAT(values_of(slice(grad({sum(y)}, {x})[0], 0, 0, 6)), ElementsAre(0, 0, 0, 1, 1, 0));
  EXPECT_EQ(logsumexp(full({4099}, -inf, on()), 0).item<float>(), -inf);
}

TEST_P(Statistics, TooFewElementsGiveWhatPyTorchGives) {
  const Tensor empty = zeros({2, 0}, trainable());
  EXPECT_THAT(values_of(var(empty, 1)), ElementsAre(IsNan(), IsNan()));
  EXPECT_THAT(var(data({1})).item<float>(), IsNan());
  EXPECT_THAT(values_of(logsumexp(empty, 1)), ElementsAre(-inf, -inf));
  EXPECT_THAT(values_of(norm(empty, 3, 1)), ElementsAre(0, 0));
  EXPECT_EQ(grad({var(empty) + norm(empty) + logsumexp(empty, {})}, {empty})[0].shape(), empty.shape());
  EXPECT_EQ(norm(data({0, 2, -1}), 0).item<float>(), 2);
  EXPECT_ERROR(norm(empty, inf), "norm: there is none of order inf");
  EXPECT_ERROR(norm(empty, not_a_number), "got NaN");
  EXPECT_ERROR(var(indices({1, 2})), "var: expected a floating type");
  EXPECT_ERROR(var(empty, {1, -1}), "appears twice");
}

TEST_P(Statistics, NeedNothingAsLargeAsTheirInput) {
  const Tensor x = ones({4, 4096}, trainable());
  const std::size_t before = live_bytes();
  reset_peak_memory(device());
  const Tensors results{var(x), logsumexp(x, 1), norm(x, 3)};
  EXPECT_LT(memory_stats(device()).peak_bytes - before, x.nbytes() / 8);
}

}  // namespace
}  // namespace halftape
