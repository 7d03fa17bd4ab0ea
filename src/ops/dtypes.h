#pragma once

#include <halftape/tensor.h>

#include <functional>
#include <initializer_list>
#include <string_view>

// The rules that give an op its type, autocast's among them. Autocast leaves FP64 and integers alone.

namespace halftape {

/// PyTorch's promotion: tensors with dimensions outrank those without, which outrank scalars, and a lower
/// rank counts only if it is of a higher kind (boolean, integer, floating).
DType result_type(const TensorOrScalar& a, const TensorOrScalar& b);

/// Integers become FP32.
inline DType floating(DType dtype) { return is_floating(dtype) ? dtype : DType::f32; }

/// For ops that half precision would overflow or blur: under autocast, half becomes FP32.
DType fp32_under_autocast(DType dtype, Device device);

/// For matmuls: the half type under autocast, and otherwise the one type that the inputs must share.
/// Undefined tensors are passed over.
DType half_under_autocast(std::string_view op,
                          std::initializer_list<std::reference_wrapper<const Tensor>> inputs);

void require_floating(std::string_view op, DType dtype);
void require_indices(std::string_view op, DType dtype);

}  // namespace halftape
