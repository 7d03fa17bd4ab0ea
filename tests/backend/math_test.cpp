#include <cmath>

#include "backend/math/philox.h"
#include "support/tensors.h"

namespace halftape {
namespace {

// The known-answer vectors that Random123 publishes for philox4x32-10.
TEST(Philox, MatchesThePublishedVectors) {
  constexpr std::uint64_t all_set = ~std::uint64_t{0};
  EXPECT_THAT(math::philox({0, 0}, 0), ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(math::philox({all_set, all_set}, all_set),
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(math::philox({0x299f31d0a4093822, 0x0370734413198a2e}, 0x85a308d3243f6a88),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

HT_DEVICE_SUITE(Maths);

TEST_P(Maths, ExpAndTanhAreAccurateOverTheirRange) {
  Floats inputs;
  for (int i = -8700; i <= 8800; i += 3)
    inputs.insert(inputs.end(), {static_cast<float>(i) / 100, static_cast<float>(i) / 9000});
  const Floats exps = values_of(exp(data(inputs)));
  const Floats tanhs = values_of(tanh(data(inputs)));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double x = inputs[i];
    ASSERT_NEAR(exps[i], std::exp(x), 3e-7 * std::exp(x)) << x;
    ASSERT_NEAR(tanhs[i], std::tanh(x), 6e-7 * std::abs(std::tanh(x))) << x;
  }
}

TEST_P(Maths, ExtremesSaturateAndNanSpreads) {
  const Tensor extremes = data({-inf, -200, 200, inf});
  EXPECT_THAT(values_of(exp(extremes)), ElementsAre(0, 0, inf, inf));
  EXPECT_THAT(values_of(tanh(extremes)), ElementsAre(-1, -1, 1, 1));
  EXPECT_THAT(values_of(sigmoid(extremes)), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(values_of(gelu(data({-200, 200}), GeluApproximation::tanh)), ElementsAre(0, 200));
  EXPECT_THAT(values_of(softmax(data({-inf, 1000, 1000}), 0)), ElementsAre(0, 0.5, 0.5));

  const Tensor x = data({1, not_a_number, 2});
  for (const Tensor& y : {exp(x), tanh(x), relu(x), maximum(x, 0), minimum(0, x), max(x), softmax(x, 0)}) {
    EXPECT_TRUE(std::isnan(sum(y).item<float>())) << y;
  }
  EXPECT_EQ(argmax(x).item<int>(), 1);
  EXPECT_THAT(values_of(grad({max(x.set_requires_grad())}, {x})[0]), ElementsAre(0, 1, 0));
}

TEST_P(Maths, RandomNumbersHaveTheirMomentsAndMatchTheCpu) {
  const Shape shape{40001};
  const Tensor uniform = rand(shape, on());
  const Tensor normal = randn(shape, on());
  EXPECT_NEAR(mean(uniform).item<float>(), 0.5, 0.006);
  EXPECT_NEAR(mean(normal).item<float>(), 0, 0.02);
  EXPECT_NEAR(mean(normal * normal).item<float>(), 1, 0.03);
  EXPECT_LT(max(rand(shape, on(DType::bf16))).item<float>(), 1);
  EXPECT_NEAR(mean((dropout(ones(shape, on()), 0.25) == 0).to(DType::f32)).item<float>(), 0.25, 0.01);
  manual_seed(1);
  EXPECT_TRUE(same_bits({uniform}, {rand(shape)}));
  EXPECT_TRUE(close_to(normal, randn(shape), 1e-6));
}

}  // namespace
}  // namespace halftape
