#pragma once

#include <halftape/tensor.h>

#include <string_view>

#include "ops/op.h"

namespace halftape {

/// [..., width] as [rows, width].
Array as_rows(const Array& array);

/// Passes on `scale` times the product a b. The matmul also adds what the input has been given so far.
void give_product(Backward& pass, int input, const Array& a, const Array& b, const Array& row_sums = {},
                  double scale = 1);

/// `linear(x, weight) * scale` as one matmul, forward and backward.
HT_EXPORT Tensor scaled_linear(const Tensor& x, const Tensor& weight, double scale);

void check_linear_shapes(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias);

/// As `half_under_autocast`, but an FP32 input may also meet a module's frozen half weights.
DType linear_dtype(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias);
/// As `Op::operand`, but a half weight is left for an FP32 matmul to widen, so that no wide copy is kept.
Array weight_operand(Op& op, const Tensor& weight, DType dtype);

}  // namespace halftape
