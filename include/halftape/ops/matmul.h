#pragma once

#include <halftape/tensor.h>

#pragma GCC visibility push(default)
namespace halftape {

/// PyTorch's rules: vectors, matrices, and batches that broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);
/// `x [..., in]` times the transpose of `weight [out, in]`, plus `bias [out]`. An FP32 `x` may meet a
/// module's frozen half-precision weights, which are widened only as they are read.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});
/// `residual + linear(x, weight, bias)` in one matmul, so the product is not rounded before the sum.
Tensor add_linear(const Tensor& residual, const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace halftape
#pragma GCC visibility pop
