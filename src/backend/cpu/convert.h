#pragma once

#include <cstdint>

#include "array/buffer.h"

// Every CPU kernel loads a run of elements into its compute type, works on that, and stores it: so kernels
// are built once for all storage types. `T` is float, double or std::int64_t.

namespace halftape::cpu {

// These two take a buffer's fields apart. GCC passes a whole `Buffer` by storing one byte and loading eight,
// which stalls until every earlier store has reached the cache.
template <class T>
void load_from(void* source, DType dtype, std::int64_t count, T* values, std::int64_t stride);
template <class T>
void store_to(const T* values, std::int64_t count, void* destination, DType dtype, std::int64_t stride);

template <class T>
void load(Buffer source, std::int64_t count, T* values, std::int64_t stride = 1) {
  load_from(source.data, source.dtype, count, values, stride);
}

/// Rounds to nearest even.
template <class T>
void store(const T* values, std::int64_t count, Buffer destination, std::int64_t stride = 1) {
  store_to(values, count, destination.data, destination.dtype, stride);
}

/// The elements where they lie, if they are already contiguous `T`s; otherwise loaded into `scratch`.
template <class T>
const T* view(Buffer source, std::int64_t count, T* scratch, std::int64_t stride = 1) {
  if (source.dtype == dtype_of<T>() && stride == 1) return source.as<T>();
  load(source, count, scratch, stride);
  return scratch;
}

/// Calls `body(T{})` with the type in which to compute on a floating `dtype`.
template <class Body>
void with_real_type(DType dtype, const Body& body) {
  if (dtype == DType::f64) return body(double{});
  body(float{});
}

/// The same for any `dtype`.
template <class Body>
void with_compute_type(DType dtype, const Body& body) {
  if (!is_floating(dtype)) return body(std::int64_t{});
  with_real_type(dtype, body);
}

}  // namespace halftape::cpu
