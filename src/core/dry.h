#pragma once

#include <halftape/device.h>

#include <memory>

#include "core/export.h"
#include "core/state.h"

// A dry run, as the layers below plan/ meet it. They run as usual, but their pools hand out no memory, no
// kernel starts, and nothing touches a GPU.

namespace halftape {

class Pool;

struct DryState {
  DryState* outer = nullptr;
  /// For a GPU that this machine does not have.
  DeviceProperties absent_gpu = {};
  /// Copies of the pools outside, made on first use.
  PerDevice<std::shared_ptr<Pool>> pools{};
  PerDevice<std::shared_ptr<Pool>> pinned_pools{};
  /// Set while a step's peak is being measured, which the step must not reset.
  bool owns_peaks = false;
  /// How many times each kernel counts. See `for_each_alike`.
  double repeats = 1;
};

HT_EXPORT inline thread_local DryState* dry_state = nullptr;

}  // namespace halftape
