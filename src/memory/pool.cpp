#include "memory/pool.h"

#include <algorithm>
#include <cstdlib>
#include <new>
#include <string_view>

#include "core/check.h"
#include "core/state.h"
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

Pool& Pool::of(Device device) {
  // Never destroyed: a static tensor may be freed after every other static.
  static const auto* const pools = [] {
    auto* all = new PerDevice<std::unique_ptr<Pool>>;
    all->on(Device::cpu()) = std::make_unique<Pool>(Device::cpu());
    for (int i = 0; i < max_cuda_devices; ++i)
      all->on(Device::cuda(i)) = std::make_unique<Pool>(Device::cuda(i));
    return all;
  }();
  return *pools->on(device);
}

Pool::Pool(Device device)
    : device_(device), resource_(make_default_resource(device)), caching_(caching_requested()) {}

Allocation Pool::allocate(std::size_t bytes, MemoryCategory category, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  Allocation allocation;
  allocation.bytes = bytes;
  allocation.category = category;
  if (caching_) {
    const std::size_t padded = allocation.padded_bytes = pad(bytes, MemoryResource::alignment);
    allocation.segment = find_segment(padded, stream);
    if (allocation.segment == nullptr) {
      std::unique_ptr<Segment> fresh = reserve(padded, pad(padded, segment_granularity), stream);
      allocation.segment = segments_.emplace_back(std::move(fresh)).get();
    }
  } else {
    allocation.padded_bytes = bytes;
    allocation.own_segment = reserve(bytes, bytes, stream);
    allocation.segment = allocation.own_segment.get();
  }
  allocation.data = allocation.segment->take(allocation.padded_bytes);
  count_allocation(allocation);
  return allocation;
}

void Pool::deallocate(Allocation& allocation) noexcept {
  const std::lock_guard lock(mutex_);
  stats_.live_bytes -= allocation.bytes;
  stats_.live[allocation.category] -= allocation.bytes;
  if (allocation.own_segment) {
    stats_.reserved_bytes -= allocation.own_segment->size();
    allocation.own_segment.reset();
    return;
  }
  allocation.segment->give_back(allocation.data, allocation.padded_bytes);
  // Nothing will be placed there again, and the host may be waiting to destroy that resource.
  if (allocation.segment->resource() != resource_.get() && allocation.segment->unused())
    release_unused_segments();
}

void Pool::recategorize(Allocation& allocation, MemoryCategory category) {
  const std::lock_guard lock(mutex_);
  stats_.live[allocation.category] -= allocation.bytes;
  stats_.live[category] += allocation.bytes;
  allocation.category = category;
}

Segment* Pool::find_segment(std::size_t bytes, const Stream& stream) const {
  for (const auto& segment : segments_) {
    if (segment->largest_gap() < bytes) continue;
    const bool too_large =
        segment->size() > segment_granularity && segment->size() / max_segment_per_piece > bytes;
    if (!too_large && segment->stream() == stream && segment->resource() == resource_.get())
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
                     .free_bytes = resource_->capacity(device_).free_bytes,
                     .limit_bytes = limit_,
                     .live = stats_.live});
}

std::unique_ptr<Segment> Pool::try_reserve(std::size_t needed, std::size_t wanted, const Stream& stream) {
  const std::size_t size =
      limit_ ? std::min(wanted, *limit_ - std::min(*limit_, stats_.reserved_bytes)) : wanted;
  if (size < needed) return nullptr;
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
  stats_.reserved_bytes += size;
  stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, stats_.reserved_bytes);
  ++stats_.resource_allocations;
  return segment;
}

void Pool::release_unused_segments() {
  std::erase_if(segments_, [&](const auto& segment) {
    if (segment->unused()) stats_.reserved_bytes -= segment->size();
    return segment->unused();
  });
}

void Pool::count_allocation(const Allocation& allocation) {
  ++stats_.allocations;
  stats_.live_bytes += allocation.bytes;
  stats_.live[allocation.category] += allocation.bytes;
  if (stats_.live_bytes > stats_.peak_bytes) {
    stats_.peak_bytes = stats_.live_bytes;
    stats_.at_peak = stats_.live;
  }
  for (Peak& peak : watched_peaks_) {
    if (stats_.live_bytes > peak.bytes) peak = {stats_.live_bytes, stats_.live};
  }
}

void Pool::release_cache() {
  const std::lock_guard lock(mutex_);
  release_unused_segments();
}

void Pool::set_limit(std::optional<std::size_t> bytes) {
  const std::lock_guard lock(mutex_);
  limit_ = bytes;
  if (limit_ && stats_.reserved_bytes > *limit_) release_unused_segments();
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

std::shared_ptr<MemoryResource> memory_resource(Device device) { return Pool::of(device).resource(); }

void set_memory_resource(Device device, std::shared_ptr<MemoryResource> resource) {
  Pool::of(device).set_resource(std::move(resource));
}

MemoryStats memory_stats(Device device) { return Pool::of(device).stats(); }
void reset_peak_memory(Device device) { Pool::of(device).reset_peak(); }
void empty_cache(Device device) { Pool::of(device).release_cache(); }
void set_memory_limit(Device device, std::optional<std::size_t> bytes) { Pool::of(device).set_limit(bytes); }
bool set_memory_caching(Device device, bool enable) { return Pool::of(device).set_caching(enable); }

}  // namespace halftape
