#pragma once

#include <initializer_list>

#include "backend/primitives.h"
#include "core/observer.h"

// For writing a `work_of`.

namespace halftape {

inline double times(std::initializer_list<std::int64_t> factors) {
  double product = 1;
  for (const std::int64_t factor : factors) product *= static_cast<double>(factor);
  return product;
}

/// Of those that are there, each with that many elements.
inline double bytes_in(std::initializer_list<Buffer> buffers, std::initializer_list<std::int64_t> shape) {
  double bytes = 0;
  for (const Buffer buffer : buffers) bytes += buffer ? static_cast<double>(size_of(buffer.dtype)) : 0;
  return bytes * times(shape);
}

}  // namespace halftape
