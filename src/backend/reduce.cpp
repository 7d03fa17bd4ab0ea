#include <algorithm>

#include "backend/arrays.h"
#include "backend/run.h"
#include "backend/statistics.h"

namespace halftape::arrays {
namespace {

/// A reduction's input as a row-major [outer, length, inner].
struct Gathered {
  /// Gathers the reduced dimensions where the first of them is, which moves nothing if they are adjacent.
  Gathered(const Array& source, const Dims& dims) {
    const int first = dims.empty() ? source.rank() : static_cast<int>(dims[0]);
    Dims order;
    for (int dim = 0; dim < first; ++dim) order.push_back(dim);
    order = concat_shapes(order, dims);
    for (int dim = first; dim < source.rank(); ++dim) {
      if (std::find(dims.begin(), dims.end(), dim) == dims.end()) order.push_back(dim);
    }
    values = contiguous(source.permuted(order));
    outer = sub_shape(values.shape(), 0, first).numel();
    length = sub_shape(values.shape(), first, first + dims.size()).numel();
    inner = values.numel() / (outer * length);
  }

  Array values;
  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
};

Shape with_ones_at(Shape shape, const Dims& dims) {
  for (const std::int64_t dim : dims) shape[static_cast<int>(dim)] = 1;
  return shape;
}

/// Short enough to fill a GPU, where a warp takes a piece of a row and a thread a piece of a column, but much
/// longer than its summary. It follows from the shape alone, so the order of the merges does too.
std::int64_t statistic_piece_length(const Gathered& in) {
  const std::int64_t tasks_wanted = in.inner == 1 ? 1 << 12 : 1 << 17;
  const std::int64_t least = in.inner == 1 ? 2048 : 128;
  return round_up(ceil_div(in.length, ceil_div(tasks_wanted, in.outer * in.inner)), least);
}

}  // namespace

Array reduce(ReduceSpec::Kind kind, const Array& source, const Dims& dims, DType dtype, double scale,
             MemoryCategory category) {
  Array out = Array::empty(with_ones_at(source.shape(), dims), dtype, source.device(), category);
  if (source.numel() == 0) {
    fill(out, 0 * scale);  // NaN for the mean of nothing.
    return out;
  }
  const Gathered in(source, dims);
  run(out.device(), ReduceSpec{kind, in.values.buffer(), out.buffer(), in.outer, in.length, in.inner, scale});
  return out;
}

Array summarize(const math::Statistic& statistic, const Array& source, const Dims& dims, DType dtype) {
  Array out = Array::empty(with_ones_at(source.shape(), dims), dtype, source.device());
  if (source.numel() == 0) {
    fill(out,
         std::visit([](auto chosen) { return chosen.result(chosen.template none<double>()); }, statistic));
    return out;
  }
  const Gathered in(source, dims);
  const std::int64_t piece_length = statistic_piece_length(in);
  const std::int64_t pieces = ceil_div(in.length, piece_length);
  constexpr std::int64_t fields = sizeof(math::Summary<char>);
  const Array partials = pieces == 1 ? Array()
                                     : Array::empty({out.numel(), pieces, fields}, compute_dtype(dtype),
                                                    out.device(), MemoryCategory::workspace);
  run(out.device(), StatisticSpec{statistic,
                                  {in.values.buffer(), out.buffer(), partials.buffer(), in.outer, in.length,
                                   in.inner, piece_length, pieces}});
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
