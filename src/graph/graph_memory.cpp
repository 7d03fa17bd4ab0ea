#include "graph/graph_memory.h"

#include <algorithm>

namespace halftape {

GraphMemory::GraphMemory(Pool& pool, bool lends) : pool_(pool), watch_(std::in_place, pool) {
  const std::lock_guard lock(pool_.mutex_);
  claim_ = pool_.claims_.list.emplace(pool_.claims_.list.end());
  claim_->holder = std::this_thread::get_id();
  claim_->lends = lends;
  before_ = pool_.ledger_.now();
}

GraphMemory::~GraphMemory() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.claims_.list.erase(claim_);
}

void GraphMemory::end_recording() {
  peak_ = watch_->peak();
  watch_.reset();
  const std::lock_guard lock(pool_.mutex_);
  claim_->recording = false;
  claim_->last_serial = pool_.ledger_.stats.allocations;
  claim_->holder = {};
}

bool GraphMemory::try_lock() {
  const std::lock_guard lock(pool_.mutex_);
  const auto is_free = [&](const Segment* segment) { return !pool_.claims_.is_held_elsewhere(*segment); };
  if (claim_->lost || claim_->borrowers > 0 || !std::ranges::all_of(claim_->segments, is_free)) return false;
  claim_->holder = std::this_thread::get_id();
  // The launch allocates nothing, but rises as far above what is live as the capture did.
  Peak peak{pool_.ledger_.stats.live_bytes + (peak_.bytes - before_.bytes), pool_.ledger_.stats.live};
  for (const MemoryCategory category : memory_categories) {
    const std::size_t raised = peak.breakdown[category] + peak_.breakdown[category];
    peak.breakdown[category] = raised - std::min(raised, before_.breakdown[category]);
  }
  pool_.ledger_.count_peak(peak);
  return true;
}

void GraphMemory::unlock() {
  const std::lock_guard lock(pool_.mutex_);
  claim_->holder = {};
}

}  // namespace halftape
