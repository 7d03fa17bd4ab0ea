#pragma once

#include <halftape/dtype.h>

#include <cstdint>

namespace halftape {

/// All that a kernel sees of an array: an address and the type of its elements. Null stands for "none".
struct Buffer {
  void* data = nullptr;
  DType dtype = DType::f32;

  constexpr explicit operator bool() const { return data != nullptr; }

  /// Moves on by a number of elements.
  constexpr Buffer operator+(std::int64_t elements) const {
    return {static_cast<char*>(data) + elements * static_cast<std::int64_t>(size_of(dtype)), dtype};
  }

  template <class T>
  constexpr T* as() const {
    return static_cast<T*>(data);
  }
};

/// The type in which kernels do arithmetic on `dtype`, and in which statistics of it are kept.
constexpr DType compute_dtype(DType dtype) {
  if (!is_floating(dtype)) return DType::i64;
  return dtype == DType::f64 ? DType::f64 : DType::f32;
}

}  // namespace halftape
