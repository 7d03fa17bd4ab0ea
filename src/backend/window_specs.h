#pragma once

#include <algorithm>
#include <cstdint>

#include "array/buffer.h"
#include "backend/math/scalar.h"
#include "backend/primitive.h"

// The specs that slide a window over row-major planes: convolution's rearrangements, and pooling.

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

  /// Where an output's window starts, which may be in the padding.
  constexpr int start(int output) const { return output * stride - padding; }
  constexpr Range inputs_of(int output) const {
    return {std::max(start(output), 0), std::min(start(output) + kernel, int{inputs})};
  }
  constexpr Range outputs_of(int input) const {
    return {std::max(input + padding - kernel + stride, 0) / stride,
            std::min((input + padding) / stride + 1, int{outputs})};
  }
  /// The outputs for which one position of the kernel lies outside the padding.
  constexpr Range outputs_at(int tap) const {
    const int end = std::min(std::max(inputs + padding - tap + stride - 1, 0) / stride, int{outputs});
    return {std::min(std::max(padding - tap + stride - 1, 0) / stride, end), end};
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
};
HT_PRIMITIVE(FoldSpec);

struct PoolSpec {
  Buffer in;
  Buffer out;
  /// For max pooling, each output's position in its plane, as i32. Without them it takes the mean.
  Buffer winners;
  std::int64_t planes = 0;
  Window window;

  /// One output, given a way to read its plane.
  template <class T, class Read>
  HT_HOST_DEVICE T pool(std::int64_t plane, int row, int column, const Read& read) const {
    const Range ys = window.y.inputs_of(row);
    const Range xs = window.x.inputs_of(column);
    int winner = ys.begin * window.x.inputs + xs.begin;
    T best = -math::infinity<T>;
    T sum = 0;
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int at = y * window.x.inputs + xs.begin; at < y * window.x.inputs + xs.end; ++at) {
        const T value = read(at);
        const bool wins = value > best || math::is_nan(value);
        winner = wins ? at : winner;
        best = wins ? value : best;
        sum += value;
      }
    }
    if (!winners) return sum / static_cast<T>(window.taps());
    winners.as<std::int32_t>()[plane * window.outputs() + row * window.x.outputs + column] = winner;
    return best;
  }
};
HT_PRIMITIVE(PoolSpec);

/// Here `out` holds the output's gradient, and `in` receives the input's.
struct PoolGradSpec : PoolSpec {};
HT_PRIMITIVE(PoolGradSpec);

}  // namespace halftape
