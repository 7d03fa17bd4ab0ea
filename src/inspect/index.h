#pragma once

#include <halftape/shape.h>

#include <cstdint>
#include <utility>

namespace halftape {

/// The index of the element that is `position`-th in row-major order.
inline Dims index_at(Shape shape, std::int64_t position) {
  for (int dim = shape.size() - 1; dim >= 0; --dim)
    position /= std::exchange(shape[dim], position % shape[dim]);
  return shape;
}

}  // namespace halftape
