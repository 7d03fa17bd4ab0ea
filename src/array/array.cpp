#include "array/array.h"

#include <algorithm>
#include <utility>

#include "core/capture.h"
#include "core/check.h"
#include "core/dry.h"

namespace halftape {

Array::Array(std::shared_ptr<Storage> storage, const Shape& shape, const Strides& strides, DType dtype)
    : storage_(std::move(storage)), shape_(shape), strides_(strides), dtype_(dtype) {
  check(dtype != DType::f64 || device().is_cpu(), "f64 tensors exist on the CPU only, not on ", device());
}

Array Array::empty(const Shape& shape, DType dtype, Device device, MemoryCategory category) {
  std::int64_t bytes = 0;
  check(!__builtin_mul_overflow(shape.numel(), size_of(dtype), &bytes), "shape: ", shape, " of ", dtype,
        " has more bytes than fit in 64 bits");
  const BornAway* away = BornAway::scope_for(category, device);
  return {std::make_shared<Storage>(bytes, device, category,
                                    away != nullptr ? away->bytes_for(shape, dtype) : nullptr),
          shape, row_major_strides(shape), dtype};
}

Array Array::zeros_in_shards(const Sharding& sharding, const Shape& shape, DType dtype, Device device,
                             MemoryCategory category, std::int64_t block) {
  return {std::make_shared<Storage>(0, device, category,
                                    sharding.zeros(shape.numel(), block, dtype, device, category)),
          shape, row_major_strides(shape), dtype};
}

Array Array::own_part() const {
  if (!is_in_shards()) return *this;
  std::shared_ptr<Storage> part = storage_->away().own_part();
  const auto count = static_cast<std::int64_t>(part->size() / size_of(dtype_));
  return {std::move(part), {count}, {1}, dtype_};
}

ByteRange Array::span() const {
  std::int64_t last = offset_;
  for (int i = 0; i < rank(); ++i) last += (size(i) - 1) * stride(i);
  return {offset_ * size_of(dtype_), (last + 1) * size_of(dtype_)};
}

Buffer Array::buffer_for(Access access) const {
  if (defined() && storage_->is_phantom() && dry_state == nullptr) {
    fail("the ", dtype_, ' ', shape_, " tensor on ", device(),
         " was made in a dry run, so it has no values. If a step keeps it for the next, make it before "
         "planning, and then assign to it or write to it in place");
  }
  // With no scope to end a visit, the address must last.
  if (is_away() && !Visits::any()) move_to(Home::device);
  std::byte* base = defined() ? storage_->use() : nullptr;
  if (active_capture != nullptr && defined())
    active_capture->uses.try_emplace(storage_->id(), Capture::Use{storage_, storage_->version()});
  if (is_away() && numel() > 0) return {Visits::start(storage_, span(), access), dtype_};
  return Buffer{base, dtype_} + (base != nullptr ? offset_ : 0);
}

bool Array::is_contiguous() const {
  std::int64_t expected = 1;
  for (int i = rank() - 1; i >= 0; --i) {
    if (shape_[i] != 1 && strides_[i] != expected) return numel() == 0;
    expected *= shape_[i];
  }
  return true;
}

bool Array::try_reuse() const {
  const bool exclusive = storage_.use_count() == 1 && is_contiguous() && offset_ == 0 &&
                         is_slack(numel() * static_cast<std::int64_t>(size_of(dtype_)),
                                  static_cast<std::int64_t>(storage_->owned_bytes()));
  if (exclusive) storage_->recycle();
  return exclusive;
}

bool Array::overlaps_itself() const {
  for (int i = 0; i < rank(); ++i) {
    if (shape_[i] > 1 && strides_[i] == 0) return numel() > 0;
  }
  return false;
}

bool Array::may_overlap(const Array& other) const {
  if (is_away() || other.is_away())
    return storage_ == other.storage_ && numel() > 0 && other.numel() > 0 && span().meets(other.span());
  if (storage_ != other.storage_ && storage_->owned_bytes() > 0 && other.storage_->owned_bytes() > 0)
    return false;
  const auto starts_before_end = [](const Array& a, const Array& b) {
    std::int64_t last = 0;
    for (int i = 0; i < b.rank(); ++i) last += (b.size(i) - 1) * b.stride(i);
    return std::less<>()(a.buffer().data, (b.buffer() + (last + 1)).data);
  };
  return device() == other.device() && numel() > 0 && other.numel() > 0 && starts_before_end(*this, other) &&
         starts_before_end(other, *this);
}

std::optional<Array> Array::try_reshape(const Shape& shape) const {
  Array view = *this;
  view.shape_ = shape;
  view.strides_ = row_major_strides(shape);
  if (is_contiguous()) return view;

  // From the inside out, old dimensions join a run of evenly spaced elements, and new ones are cut from it.
  int next_old = rank() - 1;
  std::int64_t run_length = 1;
  std::int64_t run_stride = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    for (; run_length % shape[i] != 0; --next_old) {
      if (run_length == 1) run_stride = strides_[next_old];
      if (shape_[next_old] != 1 && strides_[next_old] != run_length * run_stride) return std::nullopt;
      run_length *= shape_[next_old];
    }
    view.strides_[i] = run_stride;
    run_stride *= shape[i];
    run_length /= shape[i];
  }
  return view;
}

Array Array::transposed(int a, int b) const {
  Array view = *this;
  std::swap(view.shape_[a], view.shape_[b]);
  std::swap(view.strides_[a], view.strides_[b]);
  return view;
}

Array Array::permuted(const Dims& order) const {
  Array view = *this;
  for (int i = 0; i < rank(); ++i) {
    view.shape_[i] = size(static_cast<int>(order[i]));
    view.strides_[i] = stride(static_cast<int>(order[i]));
  }
  return view;
}

Array Array::sliced(int dim, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  Array view = *this;
  view.shape_[dim] = end > begin ? (end - begin - 1) / step + 1 : 0;
  if (view.shape_[dim] > 0) view.offset_ += begin * strides_[dim];
  if (view.shape_[dim] > 1) view.strides_[dim] *= step;
  return view;
}

Array Array::selected(int dim, std::int64_t index) const {
  Array view = sliced(dim, index, index + 1);
  view.shape_.erase(dim);
  view.strides_.erase(dim);
  return view;
}

Array Array::expanded(const Shape& shape) const {
  Array view = *this;
  view.shape_ = view.strides_ = shape;
  const int added = shape.size() - rank();
  for (int i = 0; i < shape.size(); ++i) {
    view.strides_[i] = i >= added && shape_[i - added] == shape[i] ? strides_[i - added] : 0;
  }
  return view;
}

}  // namespace halftape
