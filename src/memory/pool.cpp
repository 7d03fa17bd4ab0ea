#include "memory/pool.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <string_view>

#include "core/capture.h"
#include "core/check.h"
#include "core/state.h"
#include "memory/resources.h"
#include "memory/scope.h"

namespace halftape {
namespace {

std::size_t pad(std::size_t bytes, std::size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

bool caching_requested() {
  const char* no_pool = std::getenv("HALFTAPE_NO_POOL");
  return no_pool == nullptr || std::string_view(no_pool) != "1";
}

}  // namespace

Pool::Pool(Device device, std::shared_ptr<MemoryResource> resource)
    : device_(device), resource_(std::move(resource)), caching_(caching_requested()) {}

Allocation Pool::allocate(std::size_t bytes, MemoryCategory category, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  Allocation allocation;
  allocation.bytes = bytes;
  allocation.category = category;
  if (caching_) {
    const std::size_t padded = allocation.padded_bytes = pad(bytes, MemoryResource::alignment);
    // In the segments' spare room a step's tensors would mix, and its layout might never repeat. But lasting
    // state is better there than pinning the slab.
    if (category == MemoryCategory::optimizer || !place_in_slab(allocation, stream))
      allocation.segment = find_segment(padded, stream);
    if (allocation.segment == nullptr && !place_in_slab(allocation, stream)) {
      std::unique_ptr<Segment> fresh = reserve(padded, pad(padded, Segments::granularity), stream);
      allocation.segment = &segments_.add(std::move(fresh));
    }
  } else {
    allocation.padded_bytes = bytes;
    allocation.own_segment = reserve(bytes, bytes, stream);
    allocation.segment = allocation.own_segment.get();
  }
  Segment& segment = *allocation.segment;
  if (!allocation.end && !allocation.own_segment)
    segments_.change_gaps(segment,
                          [&](Gaps& gaps) { allocation.offset = gaps.take(allocation.padded_bytes); });
  const bool from_the_top = allocation.end == Slab::gradients_end;
  allocation.data = segment.base + (from_the_top ? segment.size - allocation.offset - allocation.padded_bytes
                                                 : allocation.offset);
  allocation.serial = ++ledger_.stats.allocations;
  note(allocation, 1);
  claims_.update(allocation, 1);
  ledger_.count_peak(ledger_.now());
  return allocation;
}

bool Pool::place_in_slab(Allocation& allocation, const Stream& stream) {
  if (!budgeted_ || !slab_segment_ || slab_segment_->stream != stream ||
      claims_.is_held_elsewhere(*slab_segment_))
    return false;
  const bool is_gradient = execution_state().making_gradients ||
                           allocation.category == MemoryCategory::gradients ||
                           allocation.category == MemoryCategory::optimizer;
  // A number, such as the loss, may outlive backward, and on top of the activations it would pin them all.
  const bool is_number = allocation.padded_bytes == MemoryResource::alignment;
  Slab::End end = is_gradient || is_number ? Slab::gradients_end : Slab::activations_end;
  const std::size_t size = slab_grows_ ? Slab::unbounded : slab_segment_->size;
  std::optional<std::size_t> offset = slab_.take(end, allocation.padded_bytes, size);
  // Smaller tensors than those planned for leave other gaps, and the only one may be at the other end.
  if (!offset) offset = slab_.take(end = Slab::other(end), allocation.padded_bytes, size);
  if (!offset) return false;
  if (const std::size_t needed = slab_.needed(); needed > slab_segment_->size)
    ledger_.count_reserved(needed - std::exchange(slab_segment_->size, needed));
  allocation.segment = slab_segment_.get();
  allocation.offset = *offset;
  allocation.end = end;
  return true;
}

void Pool::deallocate(Allocation& allocation) noexcept {
  const std::lock_guard lock(mutex_);
  note(allocation, -1);
  claims_.update(allocation, -1);
  if (allocation.own_segment) {
    release(allocation.own_segment);
  } else if (allocation.end) {
    slab_.give_back(*allocation.end, allocation.offset, allocation.padded_bytes);
    if (!budgeted_) release_slab_if_unused();
  } else {
    segments_.change_gaps(*allocation.segment,
                          [&](Gaps& gaps) { gaps.give_back(allocation.offset, allocation.padded_bytes); });
    // Nothing will be placed there again, and the host may be waiting to destroy that resource.
    if (allocation.segment->resource != resource_ && allocation.segment->gaps.all_free())
      release_unused_segments();
  }
}

void Pool::recategorize(Allocation& allocation, MemoryCategory category) {
  const std::lock_guard lock(mutex_);
  note(allocation, -1);
  allocation.category = category;
  note(allocation, 1);
}

void Pool::note(const Allocation& allocation, int sign) {
  ledger_.count_live(allocation.category, sign * static_cast<std::int64_t>(allocation.bytes));
  if (dry_) note_in_dry_run(allocation, sign);
}

Segment* Pool::find_segment(std::size_t bytes, const Stream& stream) const {
  return segments_.find(bytes, [&](const Segment& segment) {
    return segment.stream == stream && segment.resource == resource_ && !claims_.is_off_limits(segment);
  });
}

std::unique_ptr<Segment> Pool::reserve(std::size_t needed, std::size_t wanted, const Stream& stream) {
  if (auto segment = try_reserve(needed, wanted, stream)) return segment;
  release_unused_segments();
  if (auto segment = try_reserve(needed, needed, stream)) return segment;
  throw OutOfMemory({.device = device_,
                     .scope = MemoryScope::path(),
                     .requested_bytes = needed,
                     .live_bytes = ledger_.stats.live_bytes,
                     .cached_bytes = ledger_.stats.cached_bytes(),
                     .free_bytes = dry_ ? 0 : resource_->capacity(device_).free_bytes,
                     .limit_bytes = limit_,
                     .live = ledger_.stats.live});
}

std::unique_ptr<Segment> Pool::try_reserve(std::size_t needed, std::size_t wanted, const Stream& stream) {
  const std::size_t size =
      limit_ ? std::min(wanted, *limit_ - std::min(*limit_, ledger_.stats.reserved_bytes)) : wanted;
  if (size < needed) return nullptr;
  interrupt_capture("takes new memory");
  void* base = nullptr;
  try {
    base = resource_->allocate(size, stream);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  if (base == nullptr) return nullptr;
  auto segment = std::make_unique<Segment>(resource_, stream, base, size);
  check(reinterpret_cast<std::uintptr_t>(base) % MemoryResource::alignment == 0,
        "MemoryResource::allocate: expected an address aligned to ", MemoryResource::alignment,
        " bytes, got ", base);
  ledger_.count_reserved(size);
  return segment;
}

void Pool::release_slab_if_unused() {
  if (!slab_segment_ || slab_.needed() > 0 || claims_.is_held_elsewhere(*slab_segment_)) return;
  release(slab_segment_);
  slab_grows_ = false;
}

void Pool::release_unused_segments(bool spare_claimed) {
  const auto unused = [&](const Segment& segment) {
    return segment.gaps.all_free() &&
           !(spare_claimed ? claims_.is_claimed(segment) : claims_.is_held_elsewhere(segment));
  };
  for (auto& segment : segments_.remove_if(unused)) release(segment);
}

void Pool::release(std::unique_ptr<Segment>& segment) noexcept {
  interrupt_capture_quietly("gives memory back");
  claims_.lose(*segment);
  ledger_.stats.reserved_bytes -= segment->size;
  segment.reset();
}

void Pool::release_cache() {
  const std::lock_guard lock(mutex_);
  release_unused_segments(true);
}

void Pool::set_limit(std::optional<std::size_t> bytes) {
  const std::lock_guard lock(mutex_);
  limit_ = bytes;
  if (limit_ && ledger_.stats.reserved_bytes > *limit_) release_unused_segments();
}

void Pool::set_budget(std::optional<std::size_t> bytes) {
  const std::lock_guard lock(mutex_);
  release_unused_segments();
  release_slab_if_unused();
  const std::size_t held = ledger_.stats.reserved_bytes;
  check(held <= bytes.value_or(held), "set_memory_budget: ", device_, " already holds ", format_bytes(held),
        ", more than the budget of ", format_bytes(bytes.value_or(0)));
  const std::size_t room =
      (bytes.value_or(held) - held) / MemoryResource::alignment * MemoryResource::alignment;
  limit_.reset();
  budgeted_ = false;
  if (caching_ && !slab_segment_ && room > 0) slab_segment_ = reserve(room, room, current_stream(device_));
  limit_ = bytes;
  budgeted_ = bytes.has_value();
}

bool Pool::has_budget() const {
  const std::lock_guard lock(mutex_);
  return budgeted_;
}

bool Pool::set_caching(bool enable) {
  const std::lock_guard lock(mutex_);
  if (!enable) release_unused_segments();
  return std::exchange(caching_, enable);
}

void Pool::set_resource(std::shared_ptr<MemoryResource> resource) {
  const std::lock_guard lock(mutex_);
  release_unused_segments();
  resource_ = resource ? std::move(resource) : make_default_resource(device_);
}

std::shared_ptr<MemoryResource> Pool::resource() const {
  const std::lock_guard lock(mutex_);
  return resource_;
}

MemoryStats Pool::stats() const {
  const std::lock_guard lock(mutex_);
  return ledger_.stats;
}

void Pool::reset_peak() {
  const std::lock_guard lock(mutex_);
  ledger_.reset_peaks();
}

}  // namespace halftape
