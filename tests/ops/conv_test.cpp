#include <omp.h>

#include <cmath>

#include "support/tensors.h"

// reference_test.cpp compares these ops with PyTorch. Here are their tiles, memory and edges.

namespace halftape {
namespace {

HT_DEVICE_SUITE(Convolution);

/// Straight from the definition, as a sum over the kernel's positions.
Tensor by_definition(const Tensors& inputs, const Conv2dOptions& options) {
  const auto& [stride, padding, workspace, dilation, groups] = options;
  const Tensor x = pad(inputs[0], {padding.width, padding.width, padding.height, padding.height});
  const Tensor& weight = inputs[1];
  const std::int64_t height = x.size(2) - (weight.size(2) - 1) * dilation.height;
  const std::int64_t width = x.size(3) - (weight.size(3) - 1) * dilation.width;
  Tensor total = reshape(inputs[2], {-1, 1, 1});
  for (std::int64_t i = 0; i < weight.size(2); ++i) {
    const Tensor rows = slice(x, 2, i * dilation.height, i * dilation.height + height, stride.height);
    for (std::int64_t j = 0; j < weight.size(3); ++j) {
      const Tensor pixels = slice(rows, 3, j * dilation.width, j * dilation.width + width, stride.width);
      const Tensor tap =
          reshape(slice(slice(weight, 2, i, i + 1), 3, j, j + 1), {groups, -1, weight.size(1)});
      const Tensor product = matmul(tap, reshape(pixels, {x.size(0), groups, weight.size(1), -1}));
      total = total + reshape(product, {x.size(0), -1, pixels.size(2), pixels.size(3)});
    }
  }
  return total;
}

struct ConvCase {
  Shape x;
  Shape weight;
  Conv2dOptions options = {};

  /// x, the weight and a bias.
  Tensors inputs(DType dtype, Device device) const {
    manual_seed(1);
    Tensors all;
    for (const Shape& shape : {x, weight, Shape{weight[0]}})
      all.push_back(randn(shape).to(DType::bf16).to(dtype).to(device).set_requires_grad());
    return all;
  }
};

/// `y`, and then the gradient of each input.
Tensors with_gradients(const Tensor& y, const Tensors& inputs) {
  y.backward(wave(y.shape(), 3).to(y.dtype()).to(y.device()));
  Tensors all = gradients_of(inputs);
  all.insert(all.begin(), y);
  return all;
}

void expect_the_definition(const ConvCase& conv, DType dtype, Device device) {
  SCOPED_TRACE(::testing::Message() << conv.x << " with " << conv.weight << " in " << dtype << " within "
                                    << conv.options.workspace_bytes);
  const Tensors exact = conv.inputs(DType::f64, {});
  const Tensors expected = with_gradients(by_definition(exact, conv.options), exact);
  const Tensors inputs = conv.inputs(dtype, device);
  const Tensors actual = with_gradients(conv2d(inputs[0], inputs[1], inputs[2], conv.options), inputs);
  // The bias's gradient is the sum of a wave, which all but cancels.
  for (const int i : {0, 1, 2}) EXPECT_TRUE(close_to(actual[i], expected[i], tolerance_of(dtype))) << i;
}

TEST_P(Convolution, EveryTilingGivesTheDefinition) {
  // The CPU unfolds only for the last two: a long stride, and a kernel of many taps.
  for (const auto& [height, stride, padding, dilation] : {std::array{3, 1, 1, 1},
                                                          {5, 2, 0, 1},
                                                          {1, 3, 2, 1},
                                                          {4, 3, 5, 1},
                                                          {2, 4, 0, 1},
                                                          {3, 2, 2, 3},
                                                          {3, 5, 3, 2},
                                                          {129, 3, 124, 2}}) {
    for (const std::size_t workspace : {0, 1500, 9000, 1 << 20}) {
      expect_the_definition(
          {{3, 4, 15, 7}, {6, 2, height, 2}, {stride, {padding, 1}, workspace, dilation, 2}}, DType::f32,
          device());
    }
  }
}

/// Each has several blocks of pixels, passes over the channels, or panels of filters, and a ragged last one.
const std::vector<ConvCase>& ragged_cases() {
  static const std::vector<ConvCase> cases{
      {{5, 37, 13, 11}, {19, 37, 3, 3}, {.padding = 1}},
      {{2, 70, 5, 6}, {137, 70, 3, 3}, {.padding = {0, 2}}},
      {{1, 3, 53, 61}, {9, 3, 7, 7}, {.stride = 2, .padding = 3}},
      {{1, 2, 3, 1201}, {3, 2, 2, 3}, {.padding = 1, .dilation = {1, 5}}},
      {{3, 263, 5, 4}, {5, 263, 1, 1}, {.stride = 2}},
      {{2, 18, 9, 8}, {22, 9, 3, 2}, {.stride = {2, 4}, .padding = 2, .dilation = 2, .groups = 2}},
      {{3, 2, 71, 67}, {2, 1, 3, 3}, {.padding = 1, .groups = 2}},
      {{5, 7, 9, 6}, {7, 1, 5, 3}, {.stride = {2, 3}, .padding = {7, 1}, .dilation = {3, 1}, .groups = 7}},
      {{1, 2, 301, 281}, {2, 1, 2, 1}, {.groups = 2}},
      {{1, 1, 120, 110}, {1, 1, 2, 2}, {.dilation = 105}},
      {{1, 2, 90, 75}, {2, 1, 2, 2}, {.dilation = 63, .groups = 2}},
  };
  return cases;
}

TEST_P(Convolution, RaggedSizesGiveTheDefinition) {
  for (const ConvCase& conv : ragged_cases()) {
    expect_the_definition(conv, DType::f32, device());
    if (!device().is_cpu()) continue;
    for (const DType dtype : {DType::bf16, DType::f64}) expect_the_definition(conv, dtype, device());
  }
}

TEST(ConvolutionLimits, ThreadsChangeNoBits) {
  const int threads = omp_get_max_threads();
  for (const ConvCase& conv : ragged_cases()) {
    const auto results_on = [&](int count) {
      omp_set_num_threads(count);
      const Tensors inputs = conv.inputs(DType::f32, {});
      return with_gradients(conv2d(inputs[0], inputs[1], inputs[2], conv.options), inputs);
    };
    EXPECT_TRUE(same_bits(results_on(1), results_on(5))) << conv.x;
  }
  omp_set_num_threads(threads);
}

TEST_P(Convolution, TransposedIsTheGradientOfThePlainOne) {
  for (const std::int64_t stride : {2, 5}) {
    const Tensors inputs =
        ConvCase{{2, 6, 12 * stride + 2, 4 * stride + 1}, {10, 3, 3, 3}}.inputs(DType::f32, device());
    const Tensor y = conv2d(inputs[0], inputs[1], {}, {.stride = stride, .padding = 1, .groups = 2});
    const Tensor seed = wave(y.shape(), 1).to(DType::f32).to(device());
    y.backward(seed);
    const Tensor bias = arange(6, on());
    const ConvTranspose2dOptions options{
        .stride = stride, .padding = 1, .output_padding = {1, 0}, .workspace_bytes = 4000, .groups = 2};
    EXPECT_TRUE(close_to(conv_transpose2d(seed, inputs[1], bias, options),
                         inputs[0].grad() + reshape(bias, {6, 1, 1}), tolerance_of(DType::f32)));
  }
}

TEST_P(Convolution, OneDimensionIsOneRow) {
  for (const std::int64_t groups : {1, 3}) {
    const ConvCase conv{{2, 3, 4999}, {3, 3 / groups, 4}};
    const Tensors flat = conv.inputs(DType::f32, device());
    const Tensors actual =
        with_gradients(conv1d(flat[0], flat[1], flat[2],
                              {.padding = 3, .workspace_bytes = 100000, .dilation = 2, .groups = groups}),
                       flat);
    const Tensors exact = conv.inputs(DType::f64, {});
    const Tensor row = by_definition({unsqueeze(exact[0], 2), unsqueeze(exact[1], 2), exact[2]},
                                     {.padding = {0, 3}, .dilation = 2, .groups = groups});
    const Tensors expected = with_gradients(squeeze(row, 2), exact);
    for (const int i : {0, 1, 2})
      EXPECT_TRUE(close_to(actual[i], expected[i], tolerance_of(DType::f32))) << i;
  }
}

TEST_P(Convolution, WideRowsAndKernelsPoolToTheirMaxima) {
  // Past 256 taps, the winners no longer fit a byte.
  for (const std::int64_t width : {2, 129}) {
    const Tensor x = wave({1, 2, 2, 259 * width}, 1).to(DType::f32).to(device()).set_requires_grad();
    const Tensor same = x.detach().clone().set_requires_grad();
    const Tensor windows = reshape(transpose(reshape(same, {1, 2, 2, 259, width}), 2, 3), {1, 2, 1, 259, -1});
    EXPECT_TRUE(same_bits(with_gradients(max_pool2d(x, {2, width}), {x}),
                          with_gradients(max(windows, -1).values, {same})));
  }
}

TEST(ConvolutionModules, PassOnTheirOptions) {
  const Tensor x = randn({2, 4, 7, 6});
  nn::LazyConv2d lazy(6, 3, {.padding = 1, .dilation = 2, .groups = 2});
  const Tensor y = lazy(x);
  EXPECT_EQ(lazy.weight().shape(), nn::Conv2d(4, 6, 3, {.groups = 2}).weight().shape());
  EXPECT_TRUE(
      same_bits({y}, {conv2d(x, lazy.weight(), lazy.bias(), {.padding = 1, .dilation = 2, .groups = 2})}));

  nn::Conv1d line(4, 2, 3, {.stride = 2, .padding = 1, .bias = false, .dilation = 3, .groups = 2});
  EXPECT_EQ(line.parameters().size(), 1);
  EXPECT_TRUE(same_bits(
      {line(flatten(x, 2))},
      {conv1d(flatten(x, 2), line.weight(), {}, {.stride = 2, .padding = 1, .dilation = 3, .groups = 2})}));

  nn::ConvTranspose2d up(4, 6, 3,
                         {.stride = 2, .padding = 1, .output_padding = 1, .dilation = 2, .groups = 2});
  EXPECT_EQ(up.weight().shape(), (Shape{4, 3, 3, 3}));
  EXPECT_EQ(up(x).shape(), (Shape{2, 6, 16, 14}));

  EXPECT_ERROR(nn::Conv2d(4, 6, 3, {.groups = 4}), "divides 6 channels, got 4");
  EXPECT_ERROR(nn::Conv1d(4, 6, 3, {.groups = 0}), "positive number of groups");
  EXPECT_ERROR(nn::LazyConv2d(6, 3, {.groups = 3})(x), "channels that 3 groups divide");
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
  EXPECT_ERROR(conv1d(zeros({1, 1, 2}), zeros({1, 1, 3})), "a kernel of 3 does not fit a length of 2");
  EXPECT_ERROR(conv2d(x, zeros({1, 2, 2, 2}), zeros({2})), "bias");
  EXPECT_ERROR(conv2d(x, zeros({1, 2, 2, 2}), {}, {.stride = 0}), "positive kernel and stride");
  EXPECT_ERROR(conv2d(x, zeros({1, 2, 2, 2}), {}, {.padding = 1 << 20}), "2^30 pixels");
  EXPECT_ERROR(conv2d(x, zeros({1, 2, 2, 2}), {}, {.dilation = 0}), "positive dilation");
  EXPECT_ERROR(conv2d(x, zeros({1, 2, 2, 2}), {}, {.dilation = 4}), "does not fit");
  EXPECT_ERROR(conv2d(x, zeros({1, 2, 2, 2}), {}, {.groups = 0}), "positive number of groups");
  EXPECT_ERROR(conv2d(x, zeros({2, 2, 2, 2}), {}, {.groups = 2}), "[out, in / 2, height, width]");
  EXPECT_ERROR(conv2d(x, zeros({3, 1, 2, 2}), {}, {.groups = 2}), "2 groups divide");
  EXPECT_ERROR(conv1d(x, zeros({1, 2, 2})), "[batch, in, length]");
  EXPECT_ERROR(conv_transpose2d(x, zeros({1, 2, 2, 2})), "[in, out / groups, height, width]");
  EXPECT_ERROR(conv_transpose2d(x, zeros({2, 1, 2, 2}), {}, {.output_padding = 1}), "output padding");
  EXPECT_ERROR(conv_transpose2d(x, zeros({2, 1, 2, 2}), {}, {.padding = 3}), "leaves nothing");
  EXPECT_ERROR(conv_transpose2d(x, zeros({2, 1, 2, 2}), {}, {.stride = 1 << 29}), "2^30 pixels");
  EXPECT_ERROR(max_pool2d(x, 2, {.padding = 2}), "half the kernel");
  EXPECT_ERROR(avg_pool2d(zeros({4, 4}), 2), "expected images");
}

TEST_P(Convolution, AnInputOfTheOtherHalfTypeGetsItsGradient) {
  for (const auto& [own, cast] : {std::pair(DType::f16, DType::bf16), std::pair(DType::bf16, DType::f16)}) {
    const Autocast autocast(cast);
    const Tensor weight = full({3, 3, 2, 2}, 0.5, on());
    const Tensor spread = ones({1, 3, 2, 2}, trainable(own));
    const Tensor gathered = ones({1, 3, 2, 2}, trainable(own));
    sum(conv_transpose2d(spread, weight)).backward();
    sum(conv2d(gathered, weight)).backward();
    EXPECT_THAT(values_of(spread.grad()), Each(3 * 4 * 0.5));
    EXPECT_THAT(values_of(gathered.grad()), Each(3 * 0.5));
  }
}

}  // namespace
}  // namespace halftape
