#pragma once

#include <halftape/memory.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>

namespace halftape {

struct Peak {
  std::size_t bytes = 0;
  MemoryBreakdown breakdown;
};

/// A pool's counts of live and reserved bytes, and their peaks.
struct Ledger {
  Peak now() const { return {stats.live_bytes, stats.live}; }

  void count_live(MemoryCategory category, std::int64_t change) {
    stats.live_bytes += change;
    stats.live[category] += change;
  }

  void count_reserved(std::size_t bytes) {
    stats.reserved_bytes += bytes;
    stats.peak_reserved_bytes = std::max(stats.peak_reserved_bytes, stats.reserved_bytes);
    ++stats.resource_allocations;
  }

  void count_peak(const Peak& reached) {
    if (reached.bytes > stats.peak_bytes) {
      stats.peak_bytes = reached.bytes;
      stats.at_peak = reached.breakdown;
    }
    for (Peak& peak : watched_peaks) {
      if (reached.bytes > peak.bytes) peak = reached;
    }
  }

  void reset_peaks() {
    stats.peak_bytes = stats.live_bytes;
    stats.peak_reserved_bytes = stats.reserved_bytes;
    stats.at_peak = stats.live;
  }

  MemoryStats stats;
  /// One for each `PeakWatch`.
  std::list<Peak> watched_peaks;
};

}  // namespace halftape
