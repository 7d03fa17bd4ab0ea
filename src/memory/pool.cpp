#include "memory/pool.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <string_view>

#include "core/capture.h"
#include "core/check.h"
#include "core/dry.h"
#include "core/hash.h"
#include "memory/resources.h"
#include "memory/scope.h"

namespace halftape {
namespace {

/// The granularity of cudaMalloc, and a huge page on the host.
constexpr std::size_t segment_granularity = 2 * MiB;
/// A piece pins its whole segment, so it stays out of those that are more than this many times its size.
constexpr std::size_t max_segment_per_piece = 8;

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

std::shared_ptr<Pool> Pool::dry_copy(bool observed) const {
  const std::lock_guard lock(mutex_);
  auto copy = std::make_shared<Pool>(device_, make_phantom_resource());
  const auto copy_of = [&](const Segment& segment) {
    const auto resource = segment.resource == resource_ ? copy->resource_ : make_phantom_resource();
    auto same = std::make_unique<Segment>(resource, segment.stream, resource->allocate(0, segment.stream),
                                          segment.size);
    same->gaps = segment.gaps;
    return same;
  };
  for (const auto& segment : segments_) copy->segments_.push_back(copy_of(*segment));
  if (slab_segment_) copy->slab_segment_ = copy_of(*slab_segment_);
  copy->slab_ = slab_;
  copy->slab_grows_ = slab_grows_;
  copy->budgeted_ = budgeted_;
  copy->limit_ = limit_;
  copy->caching_ = caching_;
  copy->stats_ = stats_;
  copy->dry_ = true;
  copy->observed_ = observed;
  return copy;
}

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
      std::unique_ptr<Segment> fresh = reserve(padded, pad(padded, segment_granularity), stream);
      allocation.segment = segments_.emplace_back(std::move(fresh)).get();
    }
  } else {
    allocation.padded_bytes = bytes;
    allocation.own_segment = reserve(bytes, bytes, stream);
    allocation.segment = allocation.own_segment.get();
  }
  Segment& segment = *allocation.segment;
  if (!allocation.end) allocation.offset = segment.gaps.take(allocation.padded_bytes);
  const bool from_the_top = allocation.end == Slab::gradients_end;
  allocation.data = segment.base + (from_the_top ? segment.size - allocation.offset - allocation.padded_bytes
                                                 : allocation.offset);
  if (dry_) allocation.module = execution_state().module;
  count_allocation(allocation);
  return allocation;
}

bool Pool::place_in_slab(Allocation& allocation, const Stream& stream) {
  if (!budgeted_ || !slab_segment_ || slab_segment_->stream != stream || is_held_elsewhere(*slab_segment_))
    return false;
  const bool is_gradient = execution_state().making_gradients ||
                           allocation.category == MemoryCategory::gradients ||
                           allocation.category == MemoryCategory::optimizer;
  // A number, such as the loss, may outlive backward, and on top of the activations it would pin them all.
  const bool is_number = allocation.padded_bytes == MemoryResource::alignment;
  const Slab::End end = is_gradient || is_number ? Slab::gradients_end : Slab::activations_end;
  const auto offset =
      slab_.take(end, allocation.padded_bytes, slab_grows_ ? Slab::unbounded : slab_segment_->size);
  if (!offset) return false;
  if (const std::size_t needed = slab_.needed(); needed > slab_segment_->size)
    count_reserved(needed - std::exchange(slab_segment_->size, needed));
  allocation.segment = slab_segment_.get();
  allocation.offset = *offset;
  allocation.end = end;
  return true;
}

void Pool::deallocate(Allocation& allocation) noexcept {
  const std::lock_guard lock(mutex_);
  note(allocation, -1);
  if (!claims_.empty()) update_claims(allocation, -1);
  if (allocation.own_segment) {
    release(allocation.own_segment);
  } else if (allocation.end) {
    slab_.give_back(*allocation.end, allocation.offset, allocation.padded_bytes);
    if (!budgeted_) release_slab_if_unused();
  } else {
    allocation.segment->gaps.give_back(allocation.offset, allocation.padded_bytes);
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

void Pool::note(const Allocation& allocation, std::int64_t sign) {
  const std::int64_t change = sign * static_cast<std::int64_t>(allocation.bytes);
  stats_.live_bytes += change;
  stats_.live[allocation.category] += change;
  if (!dry_) return;
  const std::size_t place =
      allocation.end ? static_cast<std::size_t>(*allocation.end) : allocation.segment->size;
  places_ += sign * hash_all(place, allocation.offset, allocation.bytes);
  if (!observed_ || dry_observer() == nullptr || dry_state->pools.on(device_).get() != this) return;
  dry_observer()->on_memory(device_, allocation.category, change, allocation.module);
}

Segment* Pool::find_segment(std::size_t bytes, const Stream& stream) const {
  for (const auto& segment : segments_) {
    if (segment->gaps.largest() < bytes) continue;
    const bool too_large =
        segment->size > segment_granularity && segment->size / max_segment_per_piece > bytes;
    if (!too_large && segment->stream == stream && segment->resource == resource_ && !is_off_limits(*segment))
      return segment.get();
  }
  return nullptr;
}

std::unique_ptr<Segment> Pool::reserve(std::size_t needed, std::size_t wanted, const Stream& stream) {
  if (auto segment = try_reserve(needed, wanted, stream)) return segment;
  release_unused_segments();
  if (auto segment = try_reserve(needed, needed, stream)) return segment;
  throw OutOfMemory({.device = device_,
                     .scope = MemoryScope::path(),
                     .requested_bytes = needed,
                     .live_bytes = stats_.live_bytes,
                     .cached_bytes = stats_.cached_bytes(),
                     .free_bytes = dry_ ? 0 : resource_->capacity(device_).free_bytes,
                     .limit_bytes = limit_,
                     .live = stats_.live});
}

std::unique_ptr<Segment> Pool::try_reserve(std::size_t needed, std::size_t wanted, const Stream& stream) {
  const std::size_t size =
      limit_ ? std::min(wanted, *limit_ - std::min(*limit_, stats_.reserved_bytes)) : wanted;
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
  count_reserved(size);
  return segment;
}

void Pool::count_reserved(std::size_t bytes) {
  stats_.reserved_bytes += bytes;
  stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, stats_.reserved_bytes);
  ++stats_.resource_allocations;
}

void Pool::release_slab_if_unused() {
  if (!slab_segment_ || slab_.needed() > 0 || is_held_elsewhere(*slab_segment_)) return;
  release(slab_segment_);
  slab_grows_ = false;
}

void Pool::release_unused_segments(bool spare_claimed) {
  for (auto& segment : segments_) {
    const bool spared = spare_claimed ? is_claimed(*segment) : is_held_elsewhere(*segment);
    if (segment->gaps.all_free() && !spared) release(segment);
  }
  std::erase(segments_, nullptr);
}

void Pool::count_allocation(Allocation& allocation) {
  allocation.serial = ++stats_.allocations;
  note(allocation, 1);
  if (!claims_.empty()) update_claims(allocation, 1);
  count_peak({stats_.live_bytes, stats_.live});
}

void Pool::count_peak(const Peak& reached) {
  if (reached.bytes > stats_.peak_bytes) {
    stats_.peak_bytes = reached.bytes;
    stats_.at_peak = reached.breakdown;
  }
  for (Peak& peak : watched_peaks_) {
    if (reached.bytes > peak.bytes) peak = reached;
  }
}

void Pool::release_cache() {
  const std::lock_guard lock(mutex_);
  release_unused_segments(true);
}

void Pool::set_limit(std::optional<std::size_t> bytes) {
  const std::lock_guard lock(mutex_);
  limit_ = bytes;
  if (limit_ && stats_.reserved_bytes > *limit_) release_unused_segments();
}

void Pool::set_budget(std::optional<std::size_t> bytes) {
  const std::lock_guard lock(mutex_);
  release_unused_segments();
  release_slab_if_unused();
  const std::size_t held = stats_.reserved_bytes;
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

void Pool::set_growing_budget() {
  set_budget(std::nullopt);
  const std::lock_guard lock(mutex_);
  budgeted_ = true;
  if (!caching_ || slab_segment_) return;
  slab_segment_ = reserve(0, 0, current_stream(device_));
  slab_grows_ = true;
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
  return stats_;
}

std::uint64_t Pool::layout() const {
  const std::lock_guard lock(mutex_);
  std::uint64_t hash = hash_all(places_, stats_.reserved_bytes);
  for (const auto& segment : segments_)
    hash = hash_all(hash, segment->size, segment->gaps.largest(), segment->gaps.extent());
  return hash;
}

void Pool::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_bytes = stats_.live_bytes;
  stats_.peak_reserved_bytes = stats_.reserved_bytes;
  stats_.at_peak = stats_.live;
}

Pool::PeakWatch::PeakWatch(Pool& pool) : pool_(pool) {
  const std::lock_guard lock(pool_.mutex_);
  entry_ =
      pool_.watched_peaks_.insert(pool_.watched_peaks_.end(), {pool_.stats_.live_bytes, pool_.stats_.live});
}

Pool::PeakWatch::~PeakWatch() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.watched_peaks_.erase(entry_);
}

Peak Pool::PeakWatch::peak() const {
  const std::lock_guard lock(pool_.mutex_);
  return *entry_;
}

}  // namespace halftape
