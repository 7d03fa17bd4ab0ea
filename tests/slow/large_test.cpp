#include <cmath>

#include "support/tensors.h"

namespace halftape {
namespace {

constexpr std::int64_t classes = 50257;

HT_DEVICE_SUITE(Large);

TEST_P(Large, AMeanWhoseSumIsPastFp16) {
  const Tensor loss = cross_entropy(ones({8192, classes}, on(DType::f16)), zeros({8192}, on(DType::i64)));
  EXPECT_NEAR(loss.item<float>(), 10.8249, 1e-4);
}

TEST_P(Large, LogitsPastTwoToThe31) {
  const auto last_row = [](const Tensor& x) { return slice(slice(x, 0, 41, 42), 1, 1023, 1024); };
  const std::size_t start = live_bytes();
  const Tensor logits = zeros({42, 1024, classes}, trainable(DType::bf16));
  EXPECT_EQ(logits.numel(), 2161453056);
  EXPECT_EQ(live_bytes() - start, 4322906112U);
  slice(last_row(logits.detach()), 2, classes - 1, classes).fill_(10);
  EXPECT_EQ(argmax(logits).item<std::int64_t>(), logits.numel() - 1);

  const Tensor losses =
      cross_entropy(logits, full({42, 1024}, classes - 1, on(DType::i64)), {.reduction = Reduction::none});
  const double total = classes - 1 + std::exp(10);
  EXPECT_NEAR(last_row(losses).item<float>(), std::log(total) - 10, 1e-4);
  sum(losses).backward();
  const Floats gradient = values_of(last_row(logits.grad()));
  EXPECT_NEAR(gradient.front(), 1 / total, 0x1p-8 / total);
  EXPECT_NEAR(gradient.back(), std::exp(10) / total - 1, 0x1p-8);
}

}  // namespace
}  // namespace halftape
