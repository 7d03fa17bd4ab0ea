#pragma once

#include <halftape/tensor.h>

#include <string_view>

#include "array/array.h"

namespace halftape {

/// [..., width] as [rows, width].
Array as_rows(const Array& array);

void check_linear_shapes(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias);

}  // namespace halftape
