#pragma once

#include <halftape/tensor.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "array/visit.h"
#include "core/export.h"

// A large table, such as a language model's embedding or head, is used a slice of rows at a time. Slices
// change the order of sums, so their size never depends on a plan or on where the table waits.

namespace halftape {

/// About how many elements a slice has.
inline std::int64_t slice_elements(Device device) { return std::int64_t{1} << (device.is_cuda() ? 24 : 20); }

/// The rows in a slice of a table [count, width]. Nothing unless it is large.
HT_EXPORT std::optional<std::int64_t> slice_rows(const Tensor& table);

/// Calls `body(begin, end)` at least once. What a call fetches from its home stays until it returns.
template <class Body>
void for_each_slice(std::int64_t count, std::int64_t step, const Body& body) {
  std::int64_t begin = 0;
  do {
    const std::int64_t end = begin + std::min(step, count - begin);
    const Visits visits;
    body(begin, end);
    begin = end;
  } while (begin < count);
}

/// `linear(x, table)`, which under `NoGrad` goes by slices of a large table.
HT_EXPORT Tensor table_logits(const Tensor& x, const Tensor& table);

}  // namespace halftape
