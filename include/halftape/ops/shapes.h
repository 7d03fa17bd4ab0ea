#pragma once

#include <halftape/tensor.h>

#include <cstdint>

#pragma GCC visibility push(default)
namespace halftape {

// Views share storage with `x`.

/// One size may be -1. It copies only when the strides allow no view.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor transpose(const Tensor& x, int a, int b);
Tensor permute(const Tensor& x, const Dims& order);
/// As `x[begin:end:step]` in Python: negative bounds count from the end, and all are clamped.
Tensor slice(const Tensor& x, int dim, std::int64_t begin, std::int64_t end, std::int64_t step = 1);
Tensor expand(const Tensor& x, const Shape& shape);
Tensor squeeze(const Tensor& x, int dim);
Tensor unsqueeze(const Tensor& x, int dim);
/// Merges the dimensions from `start_dim` to `end_dim`, both included.
Tensor flatten(const Tensor& x, int start_dim = 0, int end_dim = -1);

Tensor cat(const Tensors& tensors, int dim = 0);

}  // namespace halftape
#pragma GCC visibility pop
