#include <algorithm>

#include "core/capture.h"
#include "memory/pool.h"

// How a pool keeps the claims of CUDA graphs.

namespace halftape {

Pool::GraphMemory::GraphMemory(Pool& pool, bool lends) : pool_(pool), watch_(std::in_place, pool) {
  const std::lock_guard lock(pool_.mutex_);
  claim_ = pool_.claims_.emplace(pool_.claims_.end());
  claim_->holder = std::this_thread::get_id();
  claim_->lends = lends;
  before_ = {pool_.stats_.live_bytes, pool_.stats_.live};
}

Pool::GraphMemory::~GraphMemory() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.claims_.erase(claim_);
}

void Pool::GraphMemory::end_recording() {
  peak_ = watch_->peak();
  watch_.reset();
  const std::lock_guard lock(pool_.mutex_);
  claim_->recording = false;
  claim_->last_serial = pool_.stats_.allocations;
  claim_->holder = {};
}

bool Pool::GraphMemory::try_lock() {
  const std::lock_guard lock(pool_.mutex_);
  const auto is_free = [&](const Segment* segment) { return !pool_.is_held_elsewhere(*segment); };
  if (claim_->lost || claim_->borrowers > 0 || !std::ranges::all_of(claim_->segments, is_free)) return false;
  claim_->holder = std::this_thread::get_id();
  // The launch allocates nothing, but rises as far above what is live as the capture did.
  Peak peak{pool_.stats_.live_bytes + (peak_.bytes - before_.bytes), pool_.stats_.live};
  for (const MemoryCategory category : memory_categories) {
    const std::size_t raised = peak.breakdown[category] + peak_.breakdown[category];
    peak.breakdown[category] = raised - std::min(raised, before_.breakdown[category]);
  }
  pool_.count_peak(peak);
  return true;
}

void Pool::GraphMemory::unlock() {
  const std::lock_guard lock(pool_.mutex_);
  claim_->holder = {};
}

bool Pool::is_held_elsewhere(const Segment& segment) const {
  return std::ranges::any_of(claims_, [&](const Claim& claim) {
    return claim.holder != std::thread::id() && claim.holder != std::this_thread::get_id() &&
           claim.segments.contains(&segment);
  });
}

bool Pool::is_off_limits(const Segment& segment) const {
  return is_held_elsewhere(segment) || std::ranges::any_of(claims_, [&](const Claim& claim) {
           return !claim.lends && !claim.recording && !claim.lost && claim.segments.contains(&segment);
         });
}

bool Pool::is_claimed(const Segment& segment) const {
  return std::ranges::any_of(
      claims_, [&](const Claim& claim) { return !claim.lost && claim.segments.contains(&segment); });
}

void Pool::update_claims(const Allocation& allocation, int sign) {
  const std::byte* end = allocation.data + allocation.padded_bytes;
  for (Claim& claim : claims_) {
    if (!claim.recording) {
      if (allocation.serial > claim.last_serial && claim.overlaps(allocation.data, end))
        claim.borrowers += sign;
    } else if (claim.holder == std::this_thread::get_id()) {
      // Also for a free: recorded work that has yet to run may read it.
      claim.segments.insert(allocation.segment);
      if (sign > 0) claim.add(allocation.data, end);
    }
  }
}

void Pool::release(std::unique_ptr<Segment>& segment) noexcept {
  interrupt_capture_quietly("gives memory back");
  for (Claim& claim : claims_) claim.lost |= claim.segments.erase(segment.get()) > 0;
  stats_.reserved_bytes -= segment->size;
  segment.reset();
}

}  // namespace halftape
