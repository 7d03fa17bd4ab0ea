#include "backend/indexing.h"

#include <algorithm>

#include "backend/arrays.h"
#include "backend/run.h"

namespace halftape::arrays {
namespace {

using IndexedAxis = IndexedSpec::Axis;

/// The product of the sizes before `dim`, its own size, and the product of those after it.
std::array<std::int64_t, 3> sizes_around(const Shape& shape, int dim) {
  if (shape.empty()) return {1, 1, 1};
  return {sub_shape(shape, 0, dim).numel(), shape[dim], sub_shape(shape, dim + 1, shape.size()).numel()};
}

/// Undefined on the CPU, which needs none.
Array cuda_workspace(std::int64_t count, DType dtype, Device device) {
  return device.is_cuda() && count > 0 ? Array::empty({count}, dtype, device, MemoryCategory::workspace)
                                       : Array();
}

/// Takes the axes, innermost first, and merges those that all three arrays step through evenly.
template <class AxisAt>
void set_axes(IndexedSpec& spec, int rank, const AxisAt& axis_at) {
  bool has_run = false;
  IndexedAxis* last = nullptr;
  for (int dim = rank - 1; dim >= 0; --dim) {
    const IndexedAxis axis = axis_at(dim);
    if (axis.size == 1) continue;
    if (last != nullptr && axis.stride == IndexedSpec::Offsets().moved(last->stride, last->size)) {
      last->size *= axis.size;
    } else {
      has_run = last == nullptr && axis.stride.index == 0;
      last = has_run ? &spec.run : &spec.axes.at(spec.rank++);
      *last = axis;
    }
    if (!has_run) spec.places *= axis.size;
  }
}

/// The three arrays of an `IndexedSpec`, with the index as kernels want it.
struct IndexedArrays {
  IndexedArrays(const Array& table_array, const Index& given, const Array& item_array)
      : table(table_array), items(item_array), index(given.values), dim(given.dim), op(given.op) {
    // An expanded index stays so: it is neither converted nor sorted once for each of its copies.
    for (int i = 0; i < index.rank(); ++i) {
      if (index.stride(i) == 0) index = index.sliced(i, 0, 1);
    }
    index = contiguous(index, DType::i64);
  }

  IndexedAxis axis(int i) const {
    return {items.size(i),
            {i == dim ? 0 : table.stride(i), index.size(i) == 1 ? 0 : index.stride(i), items.stride(i)}};
  }

  /// With no axes yet.
  IndexedSpec spec(Buffer table_buffer) const {
    const bool is_point = table.rank() == 0;
    return {.table = table_buffer,
            .index = index.buffer(),
            .items = items.buffer(),
            .op = op,
            .index_count = index.numel(),
            .limit = is_point ? 1 : table.size(dim),
            .step = is_point ? 0 : table.stride(dim)};
  }

  Array table;
  Array items;
  Array index;
  int dim;
  BadIndex::Source op;
};

/// Completes a spec that says only how to sort.
Array run_sort(SortSpec spec, const Array& source, int dim, MemoryCategory category) {
  Shape shape = source.shape();
  if (!shape.empty()) shape[dim] = spec.kept;
  Array positions = Array::empty(shape, DType::i64, source.device(), category);
  if (positions.numel() == 0) return positions;
  const Array in = contiguous(source);
  const auto [outer, length, inner] = sizes_around(in.shape(), dim);
  spec.in = in.buffer();
  spec.positions = positions.buffer();
  spec.outer = outer;
  spec.length = length;
  spec.inner = inner;
  const Array workspace = cuda_workspace(spec.workspace_bytes(), DType::u8, in.device());
  spec.workspace = workspace.buffer();
  run(in.device(), spec);
  return positions;
}

bool can_repeat(const Index& index) {
  return index.repeats && index.values.rank() > 0 && index.values.size(index.dim) > 1;
}

}  // namespace

Array gather(const Array& table, const Index& index) {
  Array items = Array::empty(index.values.shape(), table.dtype(), table.device());
  if (items.numel() == 0) return items;
  const IndexedArrays all(table, index, items);
  GatherSpec spec{all.spec(table.buffer())};
  set_axes(spec, items.rank(), [&](int dim) { return all.axis(dim); });
  run(items.device(), spec);
  return items;
}

void scatter_add(const Array& table, const Index& index, const Array& items) {
  if (items.numel() == 0) return;
  IndexedArrays all(table, index, items);
  const int dim = index.dim;
  const bool sorts = table.device().is_cuda() && can_repeat(index) && items.size(dim) > ScatterSpec::chunk;
  if (sorts && all.index.size(dim) == 1) {
    Shape whole = all.index.shape();
    whole[dim] = items.size(dim);
    all.index = contiguous(all.index.expanded(whole));
  }
  const Array order =
      sorts ? run_sort({.in = {}, .positions = {}, .kept = items.size(dim), .limit = table.size(dim)},
                       all.index, dim, MemoryCategory::workspace)
            : Array();

  ScatterSpec spec{all.spec(table.buffer_to_change())};
  set_axes(spec, items.rank(), [&](int i) { return i == dim ? IndexedAxis() : all.axis(i); });
  if (items.rank() > 0) spec.along = all.axis(dim);
  const Array carries =
      cuda_workspace(sorts ? spec.carry_count() : 0, compute_dtype(table.dtype()), table.device());
  spec.order = order.buffer();
  spec.carries = carries.buffer();
  run(table.device(), spec);
}

DType summing_dtype(DType dtype, const Index& index) {
  return is_half(dtype) && can_repeat(index) ? DType::f32 : dtype;
}

Array sorted_positions(const Array& source, int dim, std::int64_t kept, bool descending) {
  return run_sort({.in = {}, .positions = {}, .kept = kept, .descending = descending}, source, dim,
                  MemoryCategory::activations);
}

Array cumsum(const Array& source, int dim, DType dtype, bool backwards) {
  Array out = Array::empty(source.shape(), dtype, source.device());
  if (out.numel() == 0) return out;
  const Array in = contiguous(source);
  const auto [outer, length, inner] = sizes_around(in.shape(), dim);
  CumsumSpec spec{in.buffer(), out.buffer(), outer, length, inner, backwards};
  const Array totals = cuda_workspace(spec.total_count(), compute_dtype(in.dtype()), in.device());
  spec.totals = totals.buffer();
  run(in.device(), spec);
  return out;
}

Array flip(const Array& source, const Dims& dims) {
  Array out = Array::empty(source.shape(), source.dtype(), source.device());
  if (out.numel() == 0) return out;
  GatherSpec spec{{.table = source.buffer(), .index = {}, .items = out.buffer()}};
  set_axes(spec, out.rank(), [&](int dim) {
    const bool flips = std::ranges::count(dims, dim) > 0;
    if (flips) spec.table = spec.table + (out.size(dim) - 1) * source.stride(dim);
    return IndexedAxis{out.size(dim), {flips ? -source.stride(dim) : source.stride(dim), 0, out.stride(dim)}};
  });
  run(out.device(), spec);
  return out;
}

Array band(const Array& source, std::int64_t lowest, std::int64_t highest) {
  Array out = Array::empty(source.shape(), source.dtype(), source.device());
  if (out.numel() == 0) return out;
  if (!source.is_contiguous()) copy(out, source);
  const auto [matrices, rows, columns] = sizes_around(out.shape(), out.rank() - 2);
  run(out.device(),
      BandSpec{(source.is_contiguous() ? source : out).buffer(), out.buffer(), matrices, rows, columns,
               std::clamp(lowest, -rows, columns), std::clamp(highest, -rows, columns)});
  return out;
}

}  // namespace halftape::arrays
