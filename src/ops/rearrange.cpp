#include <halftape/ops.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "backend/arrays.h"
#include "backend/indexing.h"
#include "core/check.h"
#include "ops/op.h"

// Ops that move or drop elements by a fixed rule. The gradient of each is another of its kind.

namespace halftape {
namespace {

using Rearrangement = std::function<Array(const Array&)>;

Tensor rearrange(std::string_view name, const Tensor& x, const Shape& settings, const Rearrangement& forward,
                 const Rearrangement& backward) {
  Op op(name, {x});
  op.depends_on(settings);
  Array y = forward(array_of(x));
  extend_recipe(y, array_of(x), forward);
  return op.finish(std::move(y), [backward](Backward& pass) { pass.give(0, backward(pass.grad())); });
}

/// Each dimension from `dim` on that has a shift cuts the copy in two.
void copy_rolled(const Array& out, const Array& source, const Shape& shifts, int dim) {
  if (dim == out.rank()) return arrays::copy(out, source);
  const std::int64_t size = out.size(dim);
  const std::int64_t shift = shifts[dim];
  copy_rolled(out.sliced(dim, shift, size), source.sliced(dim, 0, size - shift), shifts, dim + 1);
  if (shift > 0)
    copy_rolled(out.sliced(dim, 0, shift), source.sliced(dim, size - shift, size), shifts, dim + 1);
}

/// Rolls an array as one of `shape`, with a shift for each dimension that is from 0 to its size.
Rearrangement rolling(const Shape& shape, const Shape& shifts) {
  return [shape, shifts](const Array& source) {
    Array out = Array::empty(source.shape(), source.dtype(), source.device());
    copy_rolled(arrays::reshape(out, shape), arrays::reshape(source, shape), shifts, 0);
    return out;
  };
}

Tensor roll_as(const Tensor& x, const Shape& shape, const Dims& shifts, const Dims& dims) {
  Shape forth(std::vector<std::int64_t>(shape.size(), 0));
  Shape back = forth;
  for (int i = 0; i < dims.size(); ++i) {
    const int dim = wrap_dim("roll", dims[i], shape.size());
    const std::int64_t size = std::max<std::int64_t>(shape[dim], 1);
    forth[dim] = (forth[dim] + shifts[i] % size + size) % size;
    back[dim] = (size - forth[dim]) % size;
  }
  return rearrange("roll", x, forth, rolling(shape, forth), rolling(shape, back));
}

Tensor keep_diagonals(std::string_view name, const Tensor& x, std::int64_t lowest, std::int64_t highest) {
  check(x.dim() >= 2, name, ": expected at least 2 dimensions, got ", x.shape());
  const auto keep = [=](const Array& source) { return arrays::band(source, lowest, highest); };
  return rearrange(name, x, {lowest, highest}, keep, keep);
}

}  // namespace

Tensor roll(const Tensor& x, std::int64_t shift, std::optional<int> dim) {
  return roll_as(x, dim ? x.shape() : Shape{x.numel()}, {shift}, {dim.value_or(0)});
}

Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims) {
  if (dims.empty() && shifts.size() == 1) return roll(x, shifts[0]);
  check(shifts.size() == dims.size(), "roll: expected a shift for each of the dimensions ", dims, ", got ",
        shifts);
  return roll_as(x, x.shape(), shifts, dims);
}

Tensor flip(const Tensor& x, const Dims& dims) {
  Dims wrapped;
  for (const std::int64_t given : dims) {
    const int dim = wrap_dim("flip", given, std::max(x.dim(), 1));
    check(std::ranges::count(wrapped, dim) == 0, "flip: dimension ", dim, " appears twice in ", dims);
    wrapped.push_back(dim);
  }
  const auto reverse = [wrapped](const Array& source) { return arrays::flip(source, wrapped); };
  return rearrange("flip", x, wrapped, reverse, reverse);
}

Tensor tril(const Tensor& x, std::int64_t diagonal) { return keep_diagonals("tril", x, INT64_MIN, diagonal); }
Tensor triu(const Tensor& x, std::int64_t diagonal) { return keep_diagonals("triu", x, diagonal, INT64_MAX); }

}  // namespace halftape
