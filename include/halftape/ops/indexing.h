#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <optional>

#pragma GCC visibility push(default)
namespace halftape {

// Indices are `i64`, `i32` or `u8`. One that is negative or too large is an error, which CUDA throws at the
// next read. An op that takes or finds indices keeps only those for backward.

/// The rows of `weight [count, width]` that `indices` name.
Tensor embedding(const Tensor& indices, const Tensor& weight);

/// The slices of `x` along `dim` that the vector `index` names.
Tensor index_select(const Tensor& x, int dim, const Tensor& index);

/// For `dim` 0, result[i][j] = x[index[i][j]][j]. `index` has the rank of `x`, and is no larger than it
/// outside `dim`.
Tensor gather(const Tensor& x, int dim, const Tensor& index);

/// A copy of `x` in which, for `dim` 0, each source[i][j] is added to [index[i][j]][j]. `index` is as for
/// `gather`, and no larger than `source`. To add whole rows, `expand` it: that is faster than a full copy.
Tensor scatter_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source);

/// `i64`, with a new last dimension of `classes`.
Tensor one_hot(const Tensor& indices, std::int64_t classes);

struct TopkResult {
  Tensor values;
  Tensor indices;
};

/// The `k` largest along `dim`, or else the smallest, in order. The first of several ties comes first, and
/// NaN is larger than every number.
TopkResult topk(const Tensor& x, std::int64_t k, int dim = -1, bool largest = true);

/// `x`, with `value` wherever `mask` is true. The value is a number that the type of `x` can hold, or a
/// tensor with no dimensions. Keeps the mask.
Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrScalar& value);

// The rest keep nothing for backward, and return new tensors, not views.

/// Running sums, which are made in FP32 or wider and rounded once. Integers give `i64`.
Tensor cumsum(const Tensor& x, int dim, std::optional<DType> dtype = {});

/// Moves each element `shift` places on, and around the end. With no `dim`, through the flattened tensor.
Tensor roll(const Tensor& x, std::int64_t shift, std::optional<int> dim = {});
Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims);
Tensor flip(const Tensor& x, const Dims& dims);
template <std::integral T>
Tensor flip(const Tensor& x, T dim) {
  return flip(x, Dims{static_cast<std::int64_t>(dim)});
}

/// Each matrix in the last two dimensions, with zeros above that diagonal. A positive one is above the main.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
/// With zeros below it.
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);

}  // namespace halftape
#pragma GCC visibility pop
