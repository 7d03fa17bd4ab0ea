#include <algorithm>

#include "backend/arrays.h"
#include "backend/run.h"

namespace halftape::arrays {
namespace {

/// The stride of `array` along a dimension of the shape it broadcasts to, counted from the innermost.
std::int64_t broadcast_stride(const Array* array, int from_end) {
  if (array == nullptr || from_end >= array->rank() || array->size(-1 - from_end) == 1) return 0;
  return array->stride(-1 - from_end);
}

/// Merges the dimensions that every operand steps through evenly, so that most maps are one flat run.
void lay_out(MapSpec::Layout& layout, const Array& out, std::span<const MapInput> inputs) {
  std::array<std::pair<const Array*, MapSpec::Operand*>, fn::max_arity + 1> all{{{&out, &layout.out}}};
  std::size_t count = 1;
  for (const MapInput& input : inputs) {
    layout.inputs[count - 1].scalar = input.scalar;
    all[count] = {input.array, &layout.inputs[count - 1]};
    ++count;
  }
  const std::span operands(all.data(), count);
  // The inputs come first: one of them may be `out`, whose values must then be fetched.
  for (const auto& [array, operand] : operands.subspan(1)) {
    if (array != nullptr) operand->buffer = array->buffer();
  }
  layout.out.buffer = out.buffer_to_overwrite();

  for (int from_end = 0; from_end < out.rank(); ++from_end) {
    const std::int64_t size = out.size(-1 - from_end);
    if (size == 1) continue;
    const int last = layout.rank - 1;
    const auto continues = [&](const auto& entry) {
      return broadcast_stride(entry.first, from_end) == entry.second->strides[last] * layout.sizes[last];
    };
    if (last >= 0 && std::all_of(operands.begin(), operands.end(), continues)) {
      layout.sizes[last] *= size;
      continue;
    }
    for (const auto& [array, operand] : operands)
      operand->strides[layout.rank] = broadcast_stride(array, from_end);
    layout.sizes[layout.rank++] = size;
  }
  if (layout.rank == 0) layout.sizes[layout.rank++] = 1;
  for (int dim = 1; dim < layout.rank; ++dim) layout.rows *= layout.sizes[dim];
}

void map_at_once(const Array& out, fn::Functor functor, std::span<const MapInput> inputs) {
  DType widest = out.dtype();
  for (const MapInput& input : inputs) {
    widest = promote_types(widest, input.array != nullptr ? input.array->dtype() : input.scalar.dtype());
  }
  const Visits visits;
  MapSpec spec{functor, compute_dtype(widest), {}};
  lay_out(spec.layout, out, inputs);
  run(out.device(), spec);
}

/// How many rows of `out` go at once: all of them, unless a large operand is away.
std::int64_t rows_at_once(const Array& out, MapInputs inputs) {
  std::int64_t rows = rows_per_visit(out);
  for (const MapInput& input : inputs) {
    if (input.array != nullptr && input.array->is_away() && input.array->shape() == out.shape())
      rows = std::min(rows, rows_per_visit(*input.array));
  }
  return rows;
}

}  // namespace

std::int64_t rows_per_visit(const Array& array) {
  if (!array.is_away() || array.rank() == 0 || !array.is_contiguous()) return INT64_MAX;
  const auto row_bytes = static_cast<std::int64_t>(array.numel() / std::max<std::int64_t>(array.size(0), 1) *
                                                   size_of(array.dtype()));
  return std::max<std::int64_t>(visit_piece_bytes(array.device()) / std::max<std::int64_t>(row_bytes, 1), 1);
}

void map_into(const Array& out, fn::Functor functor, MapInputs inputs) {
  if (out.numel() == 0) return;
  const std::int64_t step = rows_at_once(out, inputs);
  if (out.rank() == 0 || step >= out.size(0)) return map_at_once(out, functor, inputs);
  for (std::int64_t begin = 0; begin < out.size(0); begin += step) {
    const auto piece_of = [&](const Array& whole) {
      return whole.expanded(out.shape()).sliced(0, begin, std::min(begin + step, out.size(0)));
    };
    std::vector<MapInput> pieces(inputs);
    std::array<Array, fn::max_arity> views;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      if (pieces[i].array != nullptr) pieces[i].array = &(views.at(i) = piece_of(*pieces[i].array));
    }
    map_at_once(piece_of(out), functor, pieces);
  }
}

Array map(fn::Functor functor, DType dtype, MapInputs inputs) {
  Shape shape;
  Device device;
  for (const MapInput& input : inputs) {
    if (input.array == nullptr) continue;
    shape = broadcast_shapes("map", shape, input.array->shape());
    device = input.array->device();
  }
  Array out = Array::empty(shape, dtype, device);
  map_into(out, functor, inputs);
  return out;
}

void fill(const Array& out, Scalar value) {
  const bool truncate =
      !is_floating(out.dtype()) && out.dtype() != DType::boolean && is_floating(value.dtype());
  map_into(out, fn::Identity{}, {truncate ? Scalar(math::to_integer(value.real())) : value});
}

Array full(const Shape& shape, Scalar value, DType dtype, Device device, MemoryCategory category) {
  Array out = Array::empty(shape, dtype, device, category);
  fill(out, value);
  return out;
}

}  // namespace halftape::arrays
