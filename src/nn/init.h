#pragma once

#include <halftape/factories.h>

namespace halftape::nn {

/// Uniform on [-bound, bound).
inline Tensor uniform_within(const Shape& shape, double bound) {
  return rand(shape).sub_(0.5).mul_(2 * bound);
}

}  // namespace halftape::nn
