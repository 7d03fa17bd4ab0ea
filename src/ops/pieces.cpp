#include <halftape/ops.h>
#include <halftape/scan.h>

#include <algorithm>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/op.h"

// Cutting a tensor into pieces, and joining pieces into one.

namespace halftape {

Tensors split(const Tensor& x, const std::vector<std::int64_t>& sizes, int dim) {
  const std::int64_t whole = x.size(wrap_dim("split", dim, x.dim()));
  Tensors pieces;
  std::int64_t begin = 0;
  for (const std::int64_t size : sizes) {
    check(size >= 0 && size <= whole - begin, "split: expected sizes that add up to ", whole, ", got ", size,
          " after ", begin);
    pieces.push_back(slice(x, dim, begin, begin + size));
    begin += size;
  }
  check(begin == whole, "split: expected sizes that add up to ", whole, ", got ", begin, " in all");
  return pieces;
}

Tensors split(const Tensor& x, std::int64_t size, int dim) {
  const std::int64_t whole = x.size(wrap_dim("split", dim, x.dim()));
  check(size > 0 || (size == 0 && whole == 0), "split: expected a positive size, got ", size);
  std::vector<std::int64_t> sizes{std::min(size, whole)};
  for (std::int64_t left = whole - sizes[0]; left > 0; left -= sizes.back())
    sizes.push_back(std::min(size, left));
  return split(x, sizes, dim);
}

Tensors chunk(const Tensor& x, std::int64_t chunks, int dim) {
  check(chunks > 0, "chunk: expected a positive number of chunks, got ", chunks);
  const std::int64_t whole = x.size(wrap_dim("chunk", dim, x.dim()));
  return whole > 0 ? split(x, (whole - 1) / chunks + 1, dim)
                   : split(x, std::vector<std::int64_t>(chunks), dim);
}

Tensors unbind(const Tensor& x, int dim) {
  Tensors pieces(x.size(wrap_dim("unbind", dim, x.dim())));
  for (std::int64_t i = 0; i < std::ssize(pieces); ++i) pieces[i] = select(x, dim, i);
  return pieces;
}

Tensor cat(const Tensors& tensors, int dim) {
  check(!tensors.empty(), "cat: expected at least one tensor");
  const Tensor& first = tensors[0];
  dim = wrap_dim("cat", dim, first.dim());
  DType dtype = first.dtype();
  std::vector<std::int64_t> starts{0};
  for (const Tensor& tensor : tensors) {
    Shape others = tensor.shape();
    if (tensor.dim() == first.dim()) others[dim] = first.size(dim);
    check(others == first.shape(), "cat: shapes may differ only in dimension ", dim, ", got ", first.shape(),
          " and ", tensor.shape());
    check(tensor.device() == first.device(), "cat: expected all tensors on one device, got ", first.device(),
          " and ", tensor.device());
    dtype = promote_types(dtype, tensor.dtype());
    starts.push_back(starts.back() + tensor.size(dim));
  }

  Op op = Op::over("cat", tensors);
  op.depends_on(dim);
  Shape shape = first.shape();
  shape[dim] = starts.back();
  Array out = Array::empty(shape, dtype, first.device());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    arrays::copy(out.sliced(dim, starts[i], starts[i + 1]), array_of(tensors[i]));
  }
  return op.finish(std::move(out), [dim, starts](Backward& pass) {
    for (int i = 0; i + 1 < std::ssize(starts); ++i)
      pass.give(i, pass.grad().sliced(dim, starts[i], starts[i + 1]));
  });
}

Tensor stack(const Tensors& tensors, int dim) {
  check(!tensors.empty(), "stack: expected at least one tensor");
  const Tensor& first = tensors[0];
  dim = wrap_dim("stack", dim, first.dim() + 1);
  Tensors slabs;
  for (const Tensor& tensor : tensors) {
    check(tensor.shape() == first.shape(), "stack: expected tensors of one shape, got ", first.shape(),
          " and ", tensor.shape());
    slabs.push_back(unsqueeze(tensor, dim));
  }
  return cat(slabs, dim);
}

Tensors detail::stack_columns(std::vector<Tensors> rows) {
  const Tensors first = rows.front();
  std::vector<Tensors> columns(first.size());
  for (Tensors& row : rows) {
    const std::size_t step = &row - rows.data();
    check(row.size() == first.size(), "scan_outputs: step ", step, " gave ", row.size(),
          " tensors, but step 0 gave ", first.size());
    for (std::size_t i = 0; i < row.size(); ++i) {
      check(row[i].defined(), "scan_outputs: step ", step, " gave an undefined tensor");
      check(row[i].shape() == first[i].shape(), "scan_outputs: step ", step, " gave shape ", row[i].shape(),
            ", but step 0 gave ", first[i].shape());
      columns[i].push_back(std::exchange(row[i], {}));
    }
  }
  Tensors stacked;
  for (Tensors& column : columns) stacked.push_back(stack(std::exchange(column, {})));
  return stacked;
}

}  // namespace halftape
