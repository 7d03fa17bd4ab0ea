#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <initializer_list>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

// Views share storage with `x`. No op here keeps anything for backward, and a slice adds its gradient to its
// base's in place, so a loop over slices takes linear time.

/// One size may be -1. It copies only when the strides allow no view.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor transpose(const Tensor& x, int a, int b);
Tensor permute(const Tensor& x, const Dims& order);
/// As `x[begin:end:step]` in Python: negative bounds count from the end, and all are clamped.
Tensor slice(const Tensor& x, int dim, std::int64_t begin, std::int64_t end, std::int64_t step = 1);
/// One index of a dimension, which it drops. A negative index counts from the end.
Tensor select(const Tensor& x, int dim, std::int64_t index);
Tensor expand(const Tensor& x, const Shape& shape);
Tensor squeeze(const Tensor& x, int dim);
Tensor unsqueeze(const Tensor& x, int dim);
/// Merges the dimensions from `start_dim` to `end_dim`, both included.
Tensor flatten(const Tensor& x, int start_dim = 0, int end_dim = -1);

/// Views of `size` along `dim`, of which the last may be smaller.
Tensors split(const Tensor& x, std::int64_t size, int dim = 0);
/// Views of those sizes, which add up to the whole.
Tensors split(const Tensor& x, const std::vector<std::int64_t>& sizes, int dim = 0);
inline Tensors split(const Tensor& x, std::initializer_list<std::int64_t> sizes, int dim = 0) {
  return split(x, std::vector(sizes), dim);
}
/// At most `chunks` views of one size, but for the last.
Tensors chunk(const Tensor& x, std::int64_t chunks, int dim = 0);
/// Each `select` along `dim`.
Tensors unbind(const Tensor& x, int dim = 0);

Tensor cat(const Tensors& tensors, int dim = 0);
/// Joins tensors of one shape along a new dimension.
Tensor stack(const Tensors& tensors, int dim = 0);

}  // namespace halftape
#pragma GCC visibility pop
