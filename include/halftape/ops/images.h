#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

/// A height and a width, or one number for both.
struct Size2d {
  Size2d(std::int64_t both) : height(both), width(both) {}
  Size2d(std::int64_t rows, std::int64_t columns) : height(rows), width(columns) {}

  std::int64_t height;
  std::int64_t width;
};

struct Conv2dOptions {
  Size2d stride = 1;
  /// Zeros on each side.
  Size2d padding = 0;
  /// Caps the unfolded windows that exist at once, down to those that touch one row of the input.
  std::size_t workspace_bytes = std::size_t{16} << 20;
  /// The distance between neighbouring taps of the kernel.
  Size2d dilation = 1;
  /// Cuts the channels and the filters into this many independent convolutions.
  std::int64_t groups = 1;
};

/// `x [batch, in, height, width]` with `weight [out, in / groups, height, width]`, plus `bias [out]`. In
/// every convolution and pooling, the batch dimension may be left out. A convolution keeps `x` for the
/// weight's gradient, and the weight for that of `x`.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

struct Conv1dOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::size_t workspace_bytes = Conv2dOptions().workspace_bytes;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
};

/// `x [batch, in, length]` with `weight [out, in / groups, length]`, plus `bias [out]`.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv1dOptions& options = {});

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  /// Taken off each side of the result.
  Size2d padding = 0;
  /// Added to the bottom and the right. It is less than the stride or the dilation.
  Size2d output_padding = 0;
  std::size_t workspace_bytes = Conv2dOptions().workspace_bytes;
  Size2d dilation = 1;
  std::int64_t groups = 1;
};

/// The gradient of `conv2d` by its input, as an op: `x [batch, in, height, width]` with
/// `weight [in, out / groups, height, width]`, plus `bias [out]`.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {});

struct Pool2dOptions {
  /// By default the kernel's size.
  std::optional<Size2d> stride = {};
  /// At most half the kernel.
  Size2d padding = 0;
};

/// The first of several ties gets the gradient. It keeps a byte for each result, or four if the kernel has
/// over 256 taps.
Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options = {});
/// Padding counts as zeros. This and the ops below keep nothing.
Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options = {});
/// The means of windows that cover the image evenly, and overlap where the sizes do not divide.
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size);

/// A factor for the height and one for the width, or one number for both.
struct Scale2d {
  Scale2d(double both) : height(both), width(both) {}
  Scale2d(double rows, double columns) : height(rows), width(columns) {}

  double height;
  double width;
};

/// An optional that also takes `{height, width}`.
template <class Pair>
struct OptionalPair : std::optional<Pair> {
  using std::optional<Pair>::optional;
  OptionalPair() = default;
  OptionalPair(decltype(Pair::height) height, decltype(Pair::width) width)
      : std::optional<Pair>(Pair(height, width)) {}
};

enum class InterpolateMode { nearest, bilinear };

struct InterpolateOptions {
  /// Give one of these two. A scaled size is rounded down.
  OptionalPair<Size2d> size = {};
  OptionalPair<Scale2d> scale_factor = {};
  InterpolateMode mode = InterpolateMode::nearest;
  /// For bilinear: lines up the centres of the corner pixels, rather than their outer edges.
  bool align_corners = false;
};

/// Resizes `x [batch, channels, height, width]`.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

enum class PadMode { constant, reflect, replicate, circular };

struct PadOptions {
  PadMode mode = PadMode::constant;
  /// For the constant mode.
  Scalar value = 0;
};

/// `amounts` are pairs of before and after, from the last dimension backwards: {left, right, top, bottom}.
/// A negative amount crops. Every mode but the constant one takes at most three pairs.
Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, const PadOptions& options = {});

}  // namespace halftape
#pragma GCC visibility pop
