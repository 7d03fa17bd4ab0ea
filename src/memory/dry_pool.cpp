#include "core/dry.h"
#include "core/hash.h"
#include "core/observer.h"
#include "memory/pool.h"
#include "memory/resources.h"

// What only a dry run's pools do.

namespace halftape {

std::shared_ptr<Pool> Pool::dry_copy() const {
  const std::lock_guard lock(mutex_);
  auto copy = std::make_shared<Pool>(device_, make_phantom_resource());
  const auto copy_of = [&](const Segment& segment) {
    const auto resource = segment.resource == resource_ ? copy->resource_ : make_phantom_resource();
    auto same = std::make_unique<Segment>(resource, segment.stream, resource->allocate(0, segment.stream),
                                          segment.size);
    same->gaps = segment.gaps;
    same->original = segment.original;
    return same;
  };
  for (const auto& segment : segments_.all()) copy->segments_.add(copy_of(*segment));
  if (slab_segment_) copy->slab_segment_ = copy_of(*slab_segment_);
  copy->slab_ = slab_;
  copy->slab_grows_ = slab_grows_;
  copy->budgeted_ = budgeted_;
  copy->limit_ = limit_;
  copy->caching_ = caching_;
  copy->ledger_.stats = ledger_.stats;
  copy->dry_ = true;
  return copy;
}

void Pool::deallocate_in_copy(const Allocation& older) {
  Allocation same{older.data,   older.bytes, older.padded_bytes, older.category, slab_segment_.get(),
                  older.offset, older.end,   older.serial,       nullptr};
  if (older.own_segment) {
    same.own_segment =
        std::make_unique<Segment>(resource_, older.segment->stream, nullptr, older.segment->size);
    same.segment = same.own_segment.get();
  }
  for (const auto& segment : segments_.all()) {
    if (segment->original == older.segment->original) same.segment = segment.get();
  }
  deallocate(same);
}

void Pool::set_growing_budget() {
  set_budget(std::nullopt);
  const std::lock_guard lock(mutex_);
  budgeted_ = true;
  if (!caching_ || slab_segment_) return;
  slab_segment_ = reserve(0, 0, current_stream(device_));
  slab_grows_ = true;
}

void Pool::note_in_dry_run(const Allocation& allocation, int sign) {
  const std::size_t place =
      allocation.end ? static_cast<std::size_t>(*allocation.end) : allocation.segment->size;
  places_ += sign * hash_all(place, allocation.offset, allocation.bytes);
  if (dry_state != nullptr && dry_state->pools.on(device_).get() == this)
    Observer::tell(&Observer::on_memory, device_, allocation,
                   sign * static_cast<std::int64_t>(allocation.bytes));
}

std::uint64_t Pool::layout() const {
  const std::lock_guard lock(mutex_);
  std::uint64_t hash = hash_all(places_, ledger_.stats.reserved_bytes);
  for (const auto& segment : segments_.all())
    hash = hash_all(hash, segment->size, segment->gaps.largest(), segment->gaps.extent());
  return hash;
}

}  // namespace halftape
