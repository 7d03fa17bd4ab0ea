#pragma once

#include <optional>

#include "memory/peak_watch.h"

namespace halftape {

/// A CUDA graph's `Claim` on a pool. It records where this thread allocates until `end_recording`.
class GraphMemory {
 public:
  GraphMemory(Pool& pool, bool lends);
  ~GraphMemory();
  GraphMemory(const GraphMemory&) = delete;
  GraphMemory& operator=(const GraphMemory&) = delete;

  void end_recording();
  /// Takes those places for one launch, if they are free, and counts its peak.
  bool try_lock();
  void unlock();

 private:
  Pool& pool_;
  std::list<Claim>::iterator claim_;
  std::optional<PeakWatch> watch_;
  Peak before_;
  Peak peak_;
};

}  // namespace halftape
