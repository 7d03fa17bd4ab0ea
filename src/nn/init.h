#pragma once

#include <halftape/factories.h>
#include <halftape/homes.h>

#include <cmath>

#include "core/export.h"
#include "core/shape.h"

namespace halftape::nn {

/// Set while a model is built whose weights a file will give. Its layers' matrices then get no values, and
/// are made straight in this type and place.
HT_EXPORT inline thread_local const TensorOptions* blank_matrices = nullptr;

inline Tensor blank_matrix(const Shape& shape) {
  return detail::empty_weight(shape, blank_matrices->dtype.value(), blank_matrices->device);
}

/// Uniform on [-bound, bound).
inline Tensor uniform_within(const Shape& shape, double bound) {
  if (blank_matrices != nullptr && shape.size() == 2) return blank_matrix(shape);
  return rand(shape).sub_(0.5).mul_(2 * bound);
}

/// PyTorch's default for a weight [out, inputs...] and for its bias.
inline Tensor uniform_for(const Shape& shape, const Shape& weight) {
  const std::int64_t inputs = sub_shape(weight, 1, weight.size()).numel();
  return uniform_within(shape, inputs > 0 ? 1 / std::sqrt(static_cast<double>(inputs)) : 0);
}

}  // namespace halftape::nn
