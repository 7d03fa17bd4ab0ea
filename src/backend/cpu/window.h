#pragma once

#include <cstdint>
#include <type_traits>

namespace halftape::cpu {

/// Calls `body(stride)`, with the usual strides as constants so that loops along a row vectorise.
template <class Body>
void with_stride(std::int64_t stride, const Body& body) {
  if (stride == 1) return body(std::integral_constant<std::int64_t, 1>());
  if (stride == 2) return body(std::integral_constant<std::int64_t, 2>());
  body(stride);
}

}  // namespace halftape::cpu
