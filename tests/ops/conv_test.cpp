#include <cmath>

#include "support/tensors.h"

// reference_test.cpp compares these ops with PyTorch. Here are their tiles, memory and edges.

namespace halftape {
namespace {

HT_DEVICE_SUITE(Convolution);

/// Straight from the definition, as a sum over the kernel's positions.
Tensor by_definition(Tensor x, const Tensor& weight, std::int64_t stride, std::int64_t padding) {
  for (const int dim : {2, 3}) {
    Shape shape = x.shape();
    shape[dim] = padding;
    const Tensor border = zeros(shape, {x.dtype(), x.device()});
    x = cat({border, x, border}, dim);
  }
  Tensor total = zeros({}, {x.dtype(), x.device()});
  for (std::int64_t i = 0; i < weight.size(2); ++i) {
    for (std::int64_t j = 0; j < weight.size(3); ++j) {
      const Tensor rows = slice(x, 2, i, x.size(2) - weight.size(2) + i + 1, stride);
      const Tensor pixels = slice(rows, 3, j, x.size(3) - weight.size(3) + j + 1, stride);
      total = total + sum(unsqueeze(pixels, 1) * slice(slice(weight, 2, i, i + 1), 3, j, j + 1), 2);
    }
  }
  return total;
}

TEST_P(Convolution, EveryTilingGivesTheDefinition) {
  for (const auto& [height, stride, padding] :
       {std::array{3, 1, 1}, {5, 2, 0}, {1, 3, 2}, {4, 3, 5}, {2, 4, 0}}) {
    const Tensors exact{wave({3, 2, 11, 7}, 1).set_requires_grad(),
                        wave({3, 2, height, 2}, 2).set_requires_grad()};
    const Tensor expected = by_definition(exact[0], exact[1], stride, padding);
    const Tensor seed = wave(expected.shape(), 3);
    expected.backward(seed);
    for (const std::size_t workspace : {0, 1500, 9000, 1 << 20}) {
      SCOPED_TRACE(::testing::Message() << height << ' ' << stride << ' ' << padding << ' ' << workspace);
      Tensors inputs;
      for (const Tensor& x : exact)
        inputs.push_back(x.detach().to(DType::f32).to(device()).set_requires_grad());
      const Tensor y = conv2d(inputs[0], inputs[1], {}, {stride, padding, workspace});
      y.backward(seed.to(DType::f32).to(device()));
      EXPECT_TRUE(close_to(y, expected, tolerance_of(DType::f32)));
      for (const int i : {0, 1})
        EXPECT_TRUE(close_to(inputs[i].grad(), exact[i].grad(), tolerance_of(DType::f32)));
    }
  }
}

TEST(ConvolutionLimits, WorkspaceDoesNotGrowWithTheImage) {
  const Tensor x = ones({2, 8, 256, 256}, {.requires_grad = true});
  const Tensor weight = ones({1, 8, 5, 5}, {.requires_grad = true});
  reset_peak_memory(Device::cpu());
  sum(conv2d(x, weight, {}, {.padding = 2, .workspace_bytes = 2 * MiB})).backward();
  // Unfolded whole, the input would take 100 MiB. The matmul's own scratch is under 1 MiB a thread.
  const std::size_t threads = device_properties(Device::cpu()).processors;
  EXPECT_LE(memory_stats(Device::cpu()).at_peak[MemoryCategory::workspace], (2 + threads) * MiB);
  EXPECT_EQ(values_of(weight.grad())[12], 2 * 256 * 256);
}

TEST_P(Convolution, EmptyBatchesAndSpecialValues) {
  const Tensor weight = ones({3, 2, 2, 2}, trainable());
  const Tensor y = max_pool2d(conv2d(zeros({0, 2, 5, 5}, trainable()), weight), 2);
  EXPECT_EQ(y.shape(), (Shape{0, 3, 2, 2}));
  sum(y).backward();
  EXPECT_THAT(values_of(weight.grad()), Each(0));

  const Floats pooled =
      values_of(max_pool2d(reshape(data({-inf, -inf, not_a_number, 5}), {1, 1, 4}), {1, 2}));
  EXPECT_EQ(pooled[0], -inf);
  EXPECT_TRUE(std::isnan(pooled[1]));
}

TEST(ConvolutionLimits, RefusesWhatDoesNotFit) {
  const Tensor x = zeros({1, 2, 4, 4});
  EXPECT_ERROR(conv2d(x, zeros({1, 3, 2, 2})), "got [1, 2, 4, 4] and [1, 3, 2, 2]");
  EXPECT_ERROR(conv2d(x, zeros({1, 2, 5, 2})), "does not fit");
  EXPECT_ERROR(conv2d(x, zeros({1, 2, 2, 2}), zeros({2})), "bias");
  EXPECT_ERROR(conv2d(x, zeros({1, 2, 2, 2}), {}, {.stride = 0}), "positive kernel and stride");
  EXPECT_ERROR(conv2d(x, zeros({1, 2, 2, 2}), {}, {.padding = 1 << 20}), "2^30 pixels");
  EXPECT_ERROR(max_pool2d(x, 2, {.padding = 2}), "half the kernel");
  EXPECT_ERROR(avg_pool2d(zeros({4, 4}), 2), "expected images");
}

}  // namespace
}  // namespace halftape
