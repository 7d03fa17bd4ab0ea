#include "backend/indexing.h"

#include <halftape/autograd.h>
#include <halftape/ops.h>

#include <algorithm>
#include <utility>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

/// As in PyTorch, a tensor with no dimensions is indexed as a vector of one element.
Shape indexed_shape(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }
Array indexed_view(const Array& array) { return array.expanded(indexed_shape(array.shape())); }

int indexed_dim(std::string_view op, const Tensor& x, int dim) {
  return wrap_dim(op, dim, std::max(x.dim(), 1));
}

/// Whether `index` has the rank of `other`, and is no larger in any dimension but `except`.
bool index_fits(const Tensor& index, const Tensor& other, std::optional<int> except) {
  const Shape small = indexed_shape(index.shape());
  const Shape large = indexed_shape(other.shape());
  bool fits = small.size() == large.size();
  for (int dim = 0; fits && dim < small.size(); ++dim) fits = dim == except || small[dim] <= large[dim];
  return fits;
}

void require_index_for(std::string_view op, const Tensor& x, int dim, const Tensor& index) {
  require_indices(op, index.dtype());
  check(index_fits(index, x, dim), op, ": expected an index with the rank of ", x.shape(),
        " and no larger outside dimension ", dim, ", got ", index.shape());
}

/// Ends an op whose result, of `shape`, is the elements of its first input that `index` names.
Tensor finish_gather(Op& op, const Tensor& x, arrays::Index index, const Shape& shape) {
  op.depends_on(index.dim);
  op.save(index.values);
  const Array result = arrays::reshape(arrays::gather(indexed_view(array_of(x)), index), shape);
  index.values = {};
  return op.finish(result, [settings = index](Backward& pass) {
    arrays::Index saved = settings;
    saved.values = pass.saved(0);
    pass.add_into(0, arrays::summing_dtype(pass.input(0).dtype, saved), [&](const Array& total) {
      arrays::scatter_add(indexed_view(total), saved, indexed_view(pass.grad()));
    });
  });
}

}  // namespace

Tensor gather(const Tensor& x, int dim, const Tensor& index) {
  dim = indexed_dim("gather", x, dim);
  require_index_for("gather", x, dim, index);
  Op op("gather", {x, index});
  return finish_gather(op, x, {indexed_view(array_of(index)), dim, BadIndex::gather}, index.shape());
}

Tensor index_select(const Tensor& x, int dim, const Tensor& index) {
  dim = indexed_dim("index_select", x, dim);
  require_indices("index_select", index.dtype());
  check(index.dim() <= 1, "index_select: expected a vector of indices, got ", index.shape());
  check(x.dim() > 0 || index.numel() == 1, "index_select: expected one index into a tensor with no ",
        "dimensions, got ", index.shape());
  Shape shape = indexed_shape(x.shape());
  shape[dim] = index.numel();
  Shape column{index.numel()};
  while (dim + column.size() < shape.size()) column.push_back(1);
  Op op("index_select", {x, index});
  const Array expanded = arrays::reshape(array_of(index), column).expanded(shape);
  return finish_gather(op, x, {expanded, dim, BadIndex::index_select}, x.dim() > 0 ? shape : Shape());
}

TopkResult topk(const Tensor& x, std::int64_t k, int dim, bool largest) {
  dim = indexed_dim("topk", x, dim);
  const std::int64_t length = indexed_shape(x.shape())[dim];
  const std::int64_t least = x.dim() > 0 ? 0 : 1;
  check(k >= least && k <= length, "topk: expected a k from ", least, " to ", length, " for dimension ", dim,
        " of ", x.shape(), ", got ", k);
  const Tensor indices = [&] {
    const NoGrad no_grad;
    Op op("topk", {x});
    op.depends_on(k, dim, largest);
    return op.add_output(arrays::sorted_positions(array_of(x), dim, k, largest));
  }();
  Op op("topk", {x, indices});
  const arrays::Index found{indexed_view(array_of(indices)), dim, BadIndex::gather, /*repeats=*/false};
  return {finish_gather(op, x, found, indices.shape()), indices};
}

Tensor scatter_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source) {
  dim = indexed_dim("scatter_add", x, dim);
  require_index_for("scatter_add", x, dim, index);
  check(index_fits(index, source, std::nullopt),
        "scatter_add: expected an index with the rank of the source ", source.shape(), " and no larger, got ",
        index.shape());
  const arrays::Index targets{indexed_view(array_of(index)), dim, BadIndex::scatter_add};
  Tensor items = source;
  for (int i = 0; i < source.dim(); ++i) {
    if (source.size(i) > targets.values.size(i)) items = slice(items, i, 0, targets.values.size(i));
  }

  Op op("scatter_add", {x, items, index});
  op.depends_on(dim);
  op.save_if(op.needs_grad(1), targets.values);
  const DType dtype = promote_types(x.dtype(), source.dtype());
  const Array total = arrays::clone(array_of(x), arrays::summing_dtype(dtype, targets));
  arrays::scatter_add(indexed_view(total), targets, indexed_view(array_of(items)));
  return op.finish(arrays::cast(total, dtype), [dim](Backward& pass) {
    if (pass.needs(1)) {
      const Array picked =
          arrays::gather(indexed_view(pass.grad()), {pass.saved(0), dim, BadIndex::scatter_add});
      pass.give(1, arrays::reshape(picked, pass.input(1).shape));
    }
    pass.give(0, std::move(pass.grad()));
  });
}

Tensor one_hot(const Tensor& indices, std::int64_t classes) {
  require_indices("one_hot", indices.dtype());
  check(classes > 0, "one_hot: expected a positive number of classes, got ", classes);
  Op op("one_hot", {indices});
  op.depends_on(classes);
  const Array column = arrays::reshape(array_of(indices), concat_shapes(indices.shape(), {1}));
  Array out = arrays::full(concat_shapes(indices.shape(), {classes}), 0, DType::i64, indices.device());
  arrays::scatter_add(out, {column, indices.dim(), BadIndex::one_hot},
                      arrays::full({}, 1, DType::i64, indices.device()).expanded(column.shape()));
  return op.add_output(std::move(out));
}

}  // namespace halftape
