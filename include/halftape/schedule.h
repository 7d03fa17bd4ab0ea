#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace halftape::optim {

/// A factor on every group's learning rate. It is worked out on the device from the number of steps that
/// were applied, so a skipped step does not advance it. The default is constant.
struct Schedule {
  /// Step i, counted from 0, has the factor (i + 1) / warmup_steps.
  std::int64_t warmup_steps = 0;
  /// If positive, half a cosine then falls from 1 to `min_factor` at this step, and stays there.
  std::int64_t total_steps = 0;
  double min_factor = 0;
};

Schedule warmup_cosine(std::int64_t warmup_steps, std::int64_t total_steps, double min_factor = 0);

}  // namespace halftape::optim
#pragma GCC visibility pop
