#pragma once

#include <halftape/tensor.h>

#include <cstdint>

#pragma GCC visibility push(default)
namespace halftape {

/// The rows of `weight [count, width]` that `indices` (`i64`, `i32` or `u8`) name.
Tensor embedding(const Tensor& indices, const Tensor& weight);

}  // namespace halftape
#pragma GCC visibility pop
