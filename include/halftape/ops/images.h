#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <optional>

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
};

/// `x [batch, in, height, width]` with `weight [out, in, height, width]`, plus `bias [out]`. Here and in
/// pooling, the batch dimension may be left out.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

struct Pool2dOptions {
  /// By default the kernel's size.
  std::optional<Size2d> stride = {};
  /// At most half the kernel.
  Size2d padding = 0;
};

/// The first of several ties gets the gradient.
Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options = {});
/// Padding counts as zeros.
Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options = {});

}  // namespace halftape
#pragma GCC visibility pop
