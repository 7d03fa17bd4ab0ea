#pragma once

#include <algorithm>
#include <cstdint>

#include "array/buffer.h"
#include "backend/primitive.h"

// The specs that slide a window over row-major planes: convolution, its rearrangements, and pooling.

namespace halftape {

struct Range {
  int begin = 0;
  int end = 0;

  constexpr int size() const { return end - begin; }
};

/// How a window moves along the rows or the columns of a plane.
struct WindowAxis {
  int inputs = 0;
  int outputs = 0;
  int kernel = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;

  /// How many inputs lie from a window's first tap to its last.
  constexpr int span() const { return (kernel - 1) * dilation + 1; }
  /// Where an output's window starts, which may be in the padding.
  constexpr int start(int output) const { return output * stride - padding; }
  constexpr Range inputs_of(int output) const {
    return {std::max(start(output), 0), std::min(start(output) + span(), int{inputs})};
  }
  constexpr Range outputs_of(int input) const {
    return {std::max(input + padding - span() + stride, 0) / stride,
            std::min((input + padding) / stride + 1, int{outputs})};
  }
  /// Which tap of one of `outputs_of(input)` lies on that input, or -1 if it is between two taps.
  constexpr int tap_at(int output, int input) const {
    const int distance = input - start(output);
    if (dilation == 1) return distance;
    return distance % dilation == 0 ? distance / dilation : -1;
  }
  /// The outputs for which one position of the kernel lies outside the padding.
  constexpr Range outputs_at(int tap) const {
    const int before = padding - tap * dilation;
    const int end = std::min(std::max(inputs + before + stride - 1, 0) / stride, int{outputs});
    return {std::min(std::max(before + stride - 1, 0) / stride, end), end};
  }
};

/// A plane has fewer than 2^30 elements, padding included.
struct Window {
  WindowAxis y;
  WindowAxis x;

  constexpr std::int64_t inputs() const { return std::int64_t{y.inputs} * x.inputs; }
  constexpr std::int64_t outputs() const { return std::int64_t{y.outputs} * x.outputs; }
  constexpr std::int64_t taps() const { return std::int64_t{y.kernel} * x.kernel; }
};

/// Any one of a convolution's three arrays from the other two, with no unfolded copy. No size is 0.
/// CUDA takes one that `is_depthwise`, and the CPU one that `cpu::suits_direct`.
struct ConvSpec {
  enum class Result { out, images, filters };

  Result result = Result::out;
  std::int64_t batch = 0;
  std::int64_t groups = 1;
  /// These two count within one group.
  std::int64_t channels = 0;
  std::int64_t filter_count = 0;
  Window window;
  Buffer images = {};  ///< [batch, groups, channels, height, width]
  /// [groups, filter_count, channels, taps]. As the result it has the compute type, and is added to.
  Buffer filters = {};
  Buffer out = {};   ///< [batch, groups, filter_count, output height, output width]
  Buffer bias = {};  ///< Optional, unless the result is the filters: one for each plane of a result's image.
  /// Depthwise filters as the result: how many copies of them there are, each for a share of the sum.
  std::int64_t pieces = 1;

  /// One filter for each plane, with a window that a GPU's shared memory holds with room to spare.
  constexpr bool is_depthwise() const {
    return channels == 1 && filter_count == 1 && window.taps() <= 1024 &&
           window.y.span() * window.x.span() <= 4096;
  }
};
HT_PRIMITIVE(ConvSpec);

namespace cpu {
/// For a spec that has only its sizes, and the type of `images`.
bool suits_direct(const ConvSpec& spec);
}  // namespace cpu

/// Lays out the windows of some output rows as the columns of a matrix, so that convolution is a matmul.
struct UnfoldSpec {
  Buffer images;   ///< [count, channels, height, width]
  Buffer columns;  ///< [channels, kernel height, kernel width, count, rows, output width], in the same type.
  std::int64_t count = 0;
  std::int64_t channels = 0;
  Window window;
  Range rows;

  /// Where the output row `row` of one channel, tap and image starts in `columns`.
  constexpr std::int64_t line(std::int64_t channel, int tap_y, int tap_x, std::int64_t image, int row) const {
    const std::int64_t tap = (channel * window.y.kernel + tap_y) * window.x.kernel + tap_x;
    return ((tap * count + image) * rows.size() + (row - rows.begin)) * window.x.outputs;
  }
};
HT_PRIMITIVE(UnfoldSpec);

/// The other way: writes each pixel of `input_rows` as the sum of its copies in `columns`, which has the
/// compute type. `rows` must hold every window that touches them.
struct FoldSpec : UnfoldSpec {
  Range input_rows;
  Buffer bias = {};  ///< Optional: [channels], from which the sums start.
};
HT_PRIMITIVE(FoldSpec);

struct PoolSpec {
  Buffer in;
  Buffer out;
  /// For max pooling, the tap of the kernel that gave each output, as u8 or i32. Without them it takes the
  /// mean.
  Buffer winners;
  std::int64_t planes = 0;
  Window window;

  /// If nothing in a window beats minus infinity, this tap wins: the first outside the padding.
  constexpr int first_tap(int row, int column) const {
    return std::max(-window.y.start(row), 0) * window.x.kernel + std::max(-window.x.start(column), 0);
  }
  constexpr int winner(std::int64_t output) const {
    return winners.dtype == DType::u8 ? winners.as<std::uint8_t>()[output]
                                      : winners.as<std::int32_t>()[output];
  }
};
HT_PRIMITIVE(PoolSpec);

/// Here `out` holds the output's gradient, and `in` receives the input's.
struct PoolGradSpec : PoolSpec {};
HT_PRIMITIVE(PoolGradSpec);

}  // namespace halftape
