#include <algorithm>

#include "backend/arrays.h"
#include "backend/run.h"

namespace halftape::arrays {

Array reduce(ReduceSpec::Kind kind, const Array& source, const Dims& dims, DType dtype, double scale,
             MemoryCategory category) {
  Shape shape = source.shape();
  ReduceSpec spec{.kind = kind, .in = {}, .out = {}, .scale = scale};
  for (const std::int64_t dim : dims) spec.length *= std::exchange(shape[static_cast<int>(dim)], 1);
  Array out = Array::empty(shape, dtype, source.device(), category);
  if (source.numel() == 0) {
    fill(out, 0 * scale);  // NaN for the mean of nothing.
    return out;
  }

  // Gathers the reduced dimensions where the first of them is, which moves nothing if they are adjacent.
  const int first = dims.empty() ? source.rank() : static_cast<int>(dims[0]);
  Dims order;
  for (int dim = 0; dim < first; ++dim) order.push_back(dim);
  order = concat_shapes(order, dims);
  for (int dim = first; dim < source.rank(); ++dim) {
    if (std::find(dims.begin(), dims.end(), dim) == dims.end()) order.push_back(dim);
  }
  const Array in = contiguous(source.permuted(order));

  spec.in = in.buffer();
  spec.out = out.buffer();
  spec.outer = sub_shape(shape, 0, first).numel();
  spec.inner = out.numel() / spec.outer;
  run(out.device(), spec);
  return out;
}

Array sum_to(const Array& source, const Shape& shape, DType dtype, MemoryCategory category) {
  const int added = source.rank() - shape.size();
  Dims dims;
  for (int dim = 0; dim < source.rank(); ++dim) {
    if (source.size(dim) != (dim < added ? 1 : shape[dim - added])) dims.push_back(dim);
  }
  if (!dims.empty()) return reshape(reduce(ReduceSpec::Kind::sum, source, dims, dtype, 1, category), shape);
  return reshape(source.dtype() == dtype ? source : clone(source, dtype, category), shape);
}

}  // namespace halftape::arrays
