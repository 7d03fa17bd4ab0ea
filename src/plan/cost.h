#pragma once

#include <algorithm>

#include "core/observer.h"

// Costs are modelled times. Their unit is one FLOP of the device's fastest matmul.

namespace halftape {

/// Of the kernels alone.
inline double compute_cost(const Work& work, Device device) {
  // Tensor cores do half precision at least twice as fast as FP32. The CPU computes both in FP32.
  return device.is_cuda() ? work.matmul_flops + work.wide_flops + 100 * work.bytes
                          : work.matmul_flops + 10 * work.bytes;
}

/// Of a byte that crosses the bus, or on the CPU that is read from a file.
inline double copy_cost_per_byte(Device device) { return device.is_cuda() ? 6600 : 160; }

/// For the solver, which needs costs that add up. On a GPU it takes three quarters of each copy to be hidden.
inline double cost_of(const Work& work, Device device) {
  return compute_cost(work, device) +
         (device.is_cuda() ? 1600 : copy_cost_per_byte(device)) * work.offloaded_bytes;
}

/// Of a whole step, which ends with `update`. A copy is free while the kernels of the passes hide it. An
/// update has next to no kernels, but its copies go both ways at once.
inline double step_cost(const Work& step, const Work& update, Device device) {
  const double compute = compute_cost(step, device);
  const double two_way = update.offloaded_bytes - update.blocking_bytes;
  const double hidden = (step.offloaded_bytes - step.blocking_bytes - two_way) * copy_cost_per_byte(device);
  // No overlap is perfect, and of two equal steps the one that copies less is better.
  constexpr double friction = 0.02;
  return std::max(compute, hidden) + friction * hidden +
         (step.blocking_bytes + two_way / 2) * copy_cost_per_byte(device);
}

}  // namespace halftape
