#pragma once

#include "array/array.h"
#include "core/bad_index.h"

// The primitives of index_specs.h on whole arrays. A `dim` is in range, and for an array with no dimensions
// it is 0.

namespace halftape::arrays {

/// Positions along one dimension of a table, with the table's rank and any integer type.
struct Index {
  Array values;
  int dim = 0;
  /// Whom to name if one is out of range.
  BadIndex::Source op = BadIndex::none;
  /// Whether the same position may come twice along `dim`.
  bool repeats = true;
};

/// An array of the index's shape.
Array gather(const Array& table, const Index& index);
/// The other way: adds `items`, which have the index's shape, into `table`.
void scatter_add(const Array& table, const Index& index, const Array& items);
/// The type that a table needs for `scatter_add` to round each of its sums only once.
DType summing_dtype(DType dtype, const Index& index);

/// Where the first `kept` of a stable sort along `dim` come from.
Array sorted_positions(const Array& source, int dim, std::int64_t kept, bool descending);

Array cumsum(const Array& source, int dim, DType dtype, bool backwards);

/// `dims` are distinct.
Array flip(const Array& source, const Dims& dims);
/// Zeros, but for those diagonals of each matrix. The main one is 0, and the one above it 1.
Array band(const Array& source, std::int64_t lowest, std::int64_t highest);

}  // namespace halftape::arrays
