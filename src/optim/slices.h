#pragma once

#include <algorithm>
#include <span>

#include "array/array.h"
#include "array/visit.h"
#include "backend/optimizer_specs.h"

// A parameter whose arrays wait away from the device passes through it in slices of whole chunks.

namespace halftape::optim {

/// Those elements of a contiguous array, or nothing of an undefined one.
inline Array elements_of(const Array& array, std::int64_t begin, std::int64_t end) {
  return array.defined() ? array.try_reshape({array.numel()}).value().sliced(0, begin, end) : array;
}

/// How many of a parameter's `count` elements go at once, given all of its arrays.
inline std::int64_t slice_length(std::span<const Array> arrays, std::int64_t count) {
  std::int64_t away_bytes = 0;
  for (const Array& array : arrays)
    away_bytes += array.is_away() ? array.numel() * size_of(array.dtype()) : 0;
  const std::int64_t chunk_bytes = std::max<std::int64_t>(away_bytes / optimizer_chunks(count), 1);
  return std::max<std::int64_t>(visit_piece_bytes(arrays[0].device()) / chunk_bytes, 1) * optimizer_chunk;
}

/// Calls `body(begin, end)` for each slice of `count` elements, each in a `Visits` of its own.
template <class Body>
void visit_in_slices(std::span<const Array> arrays, std::int64_t count, const Body& body) {
  const std::int64_t length = slice_length(arrays, count);
  for (std::int64_t begin = 0; begin < count; begin += length) {
    const Visits visits;
    body(begin, std::min(begin + length, count));
  }
}

}  // namespace halftape::optim
