#pragma once

#include "memory/pool.h"

namespace halftape {

/// Follows a pool's peak of live bytes for as long as it lives, apart from any other watch.
class PeakWatch {
 public:
  explicit PeakWatch(Pool& pool) : pool_(pool) {
    const std::lock_guard lock(pool_.mutex_);
    entry_ = pool_.ledger_.watched_peaks.insert(pool_.ledger_.watched_peaks.end(), pool_.ledger_.now());
  }

  ~PeakWatch() {
    const std::lock_guard lock(pool_.mutex_);
    pool_.ledger_.watched_peaks.erase(entry_);
  }

  PeakWatch(const PeakWatch&) = delete;
  PeakWatch& operator=(const PeakWatch&) = delete;

  Peak peak() const {
    const std::lock_guard lock(pool_.mutex_);
    return *entry_;
  }

 private:
  Pool& pool_;
  std::list<Peak>::iterator entry_;
};

}  // namespace halftape
