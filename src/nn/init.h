#pragma once

#include <halftape/factories.h>

#include <cmath>

#include "core/shape.h"

namespace halftape::nn {

/// Uniform on [-bound, bound).
inline Tensor uniform_within(const Shape& shape, double bound) {
  return rand(shape).sub_(0.5).mul_(2 * bound);
}

/// PyTorch's default for a weight [out, inputs...] and for its bias.
inline Tensor uniform_for(const Shape& shape, const Shape& weight) {
  const std::int64_t inputs = sub_shape(weight, 1, weight.size()).numel();
  return uniform_within(shape, inputs > 0 ? 1 / std::sqrt(static_cast<double>(inputs)) : 0);
}

}  // namespace halftape::nn
