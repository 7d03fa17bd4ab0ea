#include <algorithm>
#include <cmath>
#include <functional>

#include "support/tensors.h"

// reference_test.cpp compares these ops with PyTorch on a few pixels. Here are many tiles, and the edges.

namespace halftape {
namespace {

HT_DEVICE_SUITE(Resizing);

/// The weight of an input in an output, along one axis.
using AxisWeight =
    std::function<double(std::int64_t output, std::int64_t input, std::int64_t outputs, std::int64_t inputs)>;

/// `op` must be the product of each plane with a matrix on either side.
void expect_separable(const std::function<Tensor(const Tensor&)>& op, const AxisWeight& weight, Size2d size,
                      Device device) {
  const auto matrix = [&](std::int64_t outputs, std::int64_t inputs) {
    std::vector<double> weights;
    for (std::int64_t i = 0; i < outputs * inputs; ++i)
      weights.push_back(weight(i / inputs, i % inputs, outputs, inputs));
    return from_vector(weights, {outputs, inputs});
  };
  const Tensor exact = wave({1, 3, size.height, size.width}, 1).set_requires_grad();
  const Tensor x = exact.detach().to(DType::f32).to(device).set_requires_grad();
  const Tensor y = op(x);
  SCOPED_TRACE(::testing::Message() << x.shape() << " to " << y.shape());
  const Tensor expected =
      matmul(matmul(matrix(y.size(2), size.height), exact), transpose(matrix(y.size(3), size.width), 0, 1));
  const Tensor seed = wave(y.shape(), 2) + 1;
  expected.backward(seed);
  y.backward(seed.to(DType::f32).to(device));
  EXPECT_TRUE(close_to(y, expected, tolerance_of(DType::f32)));
  EXPECT_TRUE(close_to(x.grad(), exact.grad(), tolerance_of(DType::f32)));
}

TEST_P(Resizing, ManyTilesGiveTheDefinition) {
  const AxisWeight nearest = [](auto output, auto input, auto outputs, auto inputs) {
    return output * inputs / outputs == input ? 1 : 0;
  };
  const AxisWeight bilinear = [](double output, double input, double outputs, double inputs) {
    return std::max(
        1 - std::abs(std::clamp((output + 0.5) * inputs / outputs - 0.5, 0.0, inputs - 1) - input), 0.0);
  };
  const AxisWeight average = [](double output, double input, double outputs, double inputs) {
    const double begin = std::floor(output * inputs / outputs);
    const double end = std::ceil((output + 1) * inputs / outputs);
    return input >= begin && input < end ? 1 / (end - begin) : 0;
  };
  // FP32 holds each ratio exactly, so every position is the definition's.
  for (const auto& [from, to] : {std::array<Size2d, 2>{{{35, 69}, {70, 92}}},
                                 {{{135, 75}, {27, 15}}},
                                 {{{1, 1}, {128, 128}}},
                                 {{{230, 111}, {2, 1}}}}) {
    const Size2d size = to;
    expect_separable([=](const Tensor& x) { return interpolate(x, {.size = size}); }, nearest, from,
                     device());
    expect_separable(
        [=](const Tensor& x) { return interpolate(x, {.size = size, .mode = InterpolateMode::bilinear}); },
        bilinear, from, device());
    expect_separable([=](const Tensor& x) { return adaptive_avg_pool2d(x, size); }, average, from, device());
  }
}

TEST_P(Resizing, WideBordersGiveTheDefinition) {
  constexpr std::int64_t before = 36;
  for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}) {
    const AxisWeight copies = [mode](auto output, auto input, auto, auto inputs) {
      std::int64_t at = output - before;
      if (mode == PadMode::reflect) at = inputs - 1 - std::abs(inputs - 1 - std::abs(at));
      if (mode == PadMode::replicate) at = std::clamp<std::int64_t>(at, 0, inputs - 1);
      if (mode == PadMode::circular) at = (at + inputs) % inputs;
      return at == input ? 1 : 0;
    };
    expect_separable(
        [=](const Tensor& x) {
          return pad(x, {before, 3, before, 35}, {mode});
        },
        copies, {37, 131}, device());
  }
}

TEST_P(Resizing, PadsEveryTypeAndEmptyTensors) {
  for (const DType dtype : {DType::u8, DType::bf16, DType::i32, DType::i64})
    EXPECT_THAT(values_of(pad(data({1, 2, 3}, dtype), {2, 1}, {PadMode::reflect})),
                ElementsAre(3, 2, 1, 2, 3, 2));
  EXPECT_THAT(values_of(pad(data({1, 2, 3}), {-4, 3}, {PadMode::replicate})), ElementsAre(3, 3));
  EXPECT_THAT(values_of(pad(zeros({0}, on()), {1, 1}, {.value = 7})), ElementsAre(7, 7));
  const Tensor none = zeros({0, 2, 3, 3}, trainable());
  const Tensor y =
      adaptive_avg_pool2d(interpolate(pad(none, {1, 1}, {PadMode::circular}), {.scale_factor = 2}), 4);
  EXPECT_EQ(y.shape(), (Shape{0, 2, 4, 4}));
  sum(y).backward();
  EXPECT_EQ(none.grad().shape(), none.shape());
}

TEST_P(Resizing, ADryRunOfEveryImageOpIsExact) {
  nn::Sequential model{nn::Conv2d(2, 4, 3, {.dilation = 2, .groups = 2}),
                       nn::Conv2d(4, 4, 3, {.groups = 4}),
                       nn::ConvTranspose2d(4, 3, 2, {.stride = 2}),
                       nn::AdaptiveAvgPool2d(9),
                       nn::Upsample({.scale_factor = 2}),
                       nn::Flatten(2),
                       nn::Conv1d(3, 2, 3)};
  model.to(device());
  const auto step = [&] {
    sum(model(pad(ones({2, 2, 50, 50}, trainable()), {2, 2, 2, 2}, {PadMode::reflect}))).backward();
    model.zero_grad();
  };
  const DryRunReport report = dry_run(step, {.device = device()});
  reset_peak_memory(device());
  step();
  EXPECT_EQ(report.peak_bytes, memory_stats(device()).peak_bytes);
}

TEST(ResizingLimits, ModulesAndAutocast) {
  const Tensor x = ones({1, 2, 3, 4}, {DType::bf16});
  nn::Upsample up({.scale_factor = 2});
  EXPECT_EQ(up(x).shape(), (Shape{1, 2, 6, 8}));
  EXPECT_EQ(nn::AdaptiveAvgPool2d(Size2d{2, 1})(x).shape(), (Shape{1, 2, 2, 1}));
  const Autocast scope(DType::bf16);
  EXPECT_EQ(up(x).dtype(), DType::f32);
  EXPECT_EQ(adaptive_avg_pool2d(x, 1).dtype(), DType::bf16);
}

TEST(ResizingLimits, RefusesWhatMakesNoSense) {
  const Tensor x = zeros({1, 2, 3, 4});
  EXPECT_ERROR(interpolate(x, {}), "got neither");
  EXPECT_ERROR(interpolate(x, {.size = 2, .scale_factor = 2}), "got both");
  EXPECT_ERROR(interpolate(x, {.size = 2, .align_corners = true}), "only with the bilinear mode");
  EXPECT_ERROR(interpolate(x, {.size = 1 << 20}), "fewer than 2^30");
  EXPECT_ERROR(interpolate(x, {.scale_factor = 0.1}), "scale factor");
  EXPECT_ERROR(interpolate(x, {.scale_factor = not_a_number}), "scale factor");
  EXPECT_ERROR(interpolate(zeros({2, 3, 4}), {.size = 2}), "expected images");
  EXPECT_ERROR(adaptive_avg_pool2d(x, 0), "at least one pixel");
  EXPECT_ERROR(pad(x, {1}), "a pair of amounts");
  EXPECT_ERROR(pad(x, {-3, -2}), "crop at most all of dimension 3");
  EXPECT_ERROR(pad(x, {4, 0}, {PadMode::reflect}), "reflect less than");
  EXPECT_ERROR(pad(x, {-1, 4}, {PadMode::circular}), "at most once");
  EXPECT_ERROR(pad(x, {-2, -2}, {PadMode::replicate}), "from 1 to 2^28");
  EXPECT_ERROR(pad(x, {1, 1}, {PadMode::replicate, 2}), "only with the constant mode");
  EXPECT_ERROR(pad(x, {0, 0, 0, 0, 0, 0, 1, 1}, {PadMode::replicate}), "at most 3 pairs");
}

}  // namespace
}  // namespace halftape
