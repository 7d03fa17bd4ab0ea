#include <cstring>

#include "backend/arrays.h"
#include "backend/work.h"
#include "core/capture.h"
#include "core/dry.h"
#include "core/gpu.h"

namespace halftape::arrays {
namespace {

void copy_at_once(const Array& out, const Array& source) {
  const std::size_t bytes = out.numel() * size_of(out.dtype());
  note_work({.bytes = 2 * static_cast<double>(bytes)});
  if (bytes == 0 || (dry_state != nullptr && !out.is_away() && !source.is_away())) return;
  if (out.device().is_cpu() || source.device().is_cpu()) interrupt_capture("copies to or from the host");
  const Visits visits;
  const void* from = source.buffer().data;
  void* to = out.buffer_to_overwrite().data;
  if (dry_state != nullptr) return;
  if (out.device().is_cpu() && source.device().is_cpu()) {
    std::memmove(to, from, bytes);
    return;
  }
  const Stream reader = current_stream(source.device());
  const Stream writer = current_stream(out.device());
  if (source.device().is_cpu()) return gpu::copy(to, from, bytes, writer);
  if (out.device().is_cpu()) return gpu::read(to, from, bytes, reader);
  reader.wait(writer);
  gpu::copy_pinned(to, from, bytes, reader);
  writer.wait(reader);
}

/// Between contiguous arrays of one shape and type, on any devices.
void copy_bytes(const Array& out, const Array& source) {
  if (!out.is_away() && !source.is_away()) return copy_at_once(out, source);
  const Array to = *out.try_reshape({out.numel()});
  const Array from = *source.try_reshape(to.shape());
  const std::int64_t step = std::min(rows_per_visit(to), rows_per_visit(from));
  for (std::int64_t begin = 0; begin < to.numel(); begin += step) {
    const std::int64_t end = std::min(begin + step, to.numel());
    copy_at_once(to.sliced(0, begin, end), from.sliced(0, begin, end));
  }
}

}  // namespace

void copy(const Array& out, const Array& source) {
  const bool alike = out.dtype() == source.dtype() && out.shape() == source.shape();
  if (alike && out.is_contiguous() && source.is_contiguous()) return copy_bytes(out, source);
  map_into(out, fn::Identity{}, {source});
}

Array clone(const Array& source, DType dtype, MemoryCategory category) {
  Array out = Array::empty(source.shape(), dtype, source.device(), category);
  copy(out, source);
  return out;
}

Array cast(const Array& source, DType dtype) {
  return source.dtype() == dtype ? source : clone(source, dtype);
}

Array contiguous(const Array& source) { return contiguous(source, source.dtype()); }

Array contiguous(const Array& source, DType dtype) {
  return source.dtype() == dtype && source.is_contiguous() ? source : clone(source, dtype);
}

Array reshape(const Array& source, const Shape& shape) {
  if (std::optional<Array> view = source.try_reshape(shape)) return *std::move(view);
  return *contiguous(source).try_reshape(shape);
}

Array to_device(const Array& source, Device device, MemoryCategory category) {
  if (source.device() == device) return source;
  Array out = Array::empty(source.shape(), source.dtype(), device, category);
  copy_bytes(out, contiguous(source));
  return out;
}

std::uint64_t hash_of_values(const Array& values) {
  if (dry_state != nullptr) return 0;
  return hash_of(
      std::string_view(values.buffer().as<const char>(), values.numel() * size_of(values.dtype())));
}

Array reuse_or_empty(const Array& spare, DType dtype, MemoryCategory category) {
  if (spare.dtype() == dtype && spare.try_reuse()) return spare;
  return Array::empty(spare.shape(), dtype, spare.device(), category);
}

}  // namespace halftape::arrays
