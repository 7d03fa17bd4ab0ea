#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/state.h"

namespace halftape {

class SavedTensor;

/// What a node knows of the checkpoint that recorded it. It keeps no data alive.
struct CheckpointMark {
  std::shared_ptr<const CheckpointMark> outer;
  std::uint64_t first_new_storage = 0;
  std::vector<std::weak_ptr<SavedTensor>> inputs = {};
};

/// Where a node was recorded, for plans, pictures and messages. No gradient depends on it.
struct detail::Site {
  /// `site`, which may be null, with one field changed.
  template <class Field, class Value>
  static std::shared_ptr<const Site> with(const std::shared_ptr<const Site>& site, Field Site::*field,
                                          Value value) {
    auto changed = site ? std::make_shared<Site>(*site) : std::make_shared<Site>();
    (*changed).*field = std::move(value);
    return changed;
  }

  static const Site& of(const std::shared_ptr<const Site>& site) {
    static const Site nowhere;
    return site ? *site : nowhere;
  }

  static const Site& current() { return of(execution_state().site); }

  const void* module = nullptr;
  std::shared_ptr<const CheckpointMark> checkpoint;
  /// Under a plan, it lives as long as any node of the outermost region around this one.
  std::shared_ptr<const void> outermost_region;
  /// Only `DetectAnomaly` fills in these return addresses.
  std::vector<std::uintptr_t> call_stack;
  /// In `LossScaler::scale`.
  bool scales_loss = false;
};

}  // namespace halftape
