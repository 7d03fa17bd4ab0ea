#include <cmath>

#include "support/tensors.h"

namespace halftape {
namespace {

using ::testing::Pair;

HT_DEVICE_SUITE(Histograms);

TEST(Histogram, CountsByExponent) {
  ExponentHistogram histogram;
  histogram.add(from_vector(Floats{1, -1.99F, 2, 0.3F, 0, inf, not_a_number, 0x1p-149F}, {8}));
  histogram.add({});
  EXPECT_THAT(histogram.counts(), ElementsAre(Pair(-149, 1), Pair(-2, 1), Pair(0, 2), Pair(1, 1)));
  EXPECT_EQ(histogram.zeros(), 1);
  EXPECT_EQ(histogram.non_finite(), 2);
  EXPECT_ERROR(histogram.in_fp16(1000), "power of two");
  EXPECT_EQ(ExponentHistogram().in_fp16().flushed, 0);
}

TEST(Histogram, CutsWhereIeeeRoundingDoes) {
  const auto fate = [](float value, double scale) {
    ExponentHistogram histogram;
    histogram.add(full({1}, value / scale));
    const auto [flushed, subnormal, overflowed] = histogram.in_fp16(scale);
    return std::array{flushed, subnormal, overflowed};
  };
  for (const double scale : {1.0, 65536.0, 0.25}) {
    EXPECT_THAT(fate(-0x1p-25F, scale), ElementsAre(1, 0, 0));
    EXPECT_THAT(fate(std::nextafter(0x1p-25F, 1.0F), scale), ElementsAre(0, 1, 0));
    EXPECT_THAT(fate(0x1p-14F, scale), ElementsAre(0, 0, 0));
    EXPECT_THAT(fate(65519, scale), ElementsAre(0, 0, 0));
    EXPECT_THAT(fate(65520, scale), ElementsAre(0, 0, 1));
  }
}

TEST_P(Histograms, TakeEachOpsGradientAndLeaveTheGraphAlone) {
  const Tensor x = parameter({1, 1, 1});
  const Tensor loss = sum(reshape(abs(x), {1, 3}) * data({0x1p-30F, 0x1p-30F, 4}));
  const ExponentHistogram histogram = gradient_histogram(loss);
  // The loss has a gradient of 1, and so have the three products.
  EXPECT_THAT(histogram.counts(), ElementsAre(Pair(-30, 2), Pair(0, 4), Pair(2, 1)));
  EXPECT_THAT(
      to_string(histogram, 65536),
      ::testing::EndsWith("2^0: 28.6% flushed to zero, 0.0% subnormal, 0.0% infinite\n"
                          "FP16 at scale 2^16: 0.0% flushed to zero, 0.0% subnormal, 71.4% infinite"));
  EXPECT_FALSE(x.grad().defined());
  EXPECT_ERROR(gradient_histogram(LossScaler().scale(loss)), "before LossScaler::scale");
  loss.backward();
  EXPECT_THAT(values_of(x.grad()), ElementsAre(0x1p-30F, 0x1p-30F, 4));
}

}  // namespace
}  // namespace halftape
