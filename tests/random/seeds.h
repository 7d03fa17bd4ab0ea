#pragma once

#include <halftape/device.h>

#include <cstdint>
#include <vector>

#include "random/program.h"

namespace halftape::programs {

/// How many programs the tests run unless told otherwise. The CUDA cases must also be quick when emulated.
inline constexpr int cpu_programs = 300;
inline constexpr int cuda_programs = 8;
/// Only CUDA offloads, so the tests of saving take more there.
inline constexpr int cuda_saving_programs = 100;

/// The first that the device can run.
inline std::vector<std::uint64_t> seeds_for(Device device, std::uint64_t count, std::uint64_t first = 0) {
  std::vector<std::uint64_t> seeds;
  for (std::uint64_t seed = first; seeds.size() < count; ++seed) {
    if (device.is_cpu() || !may_use_fp64(seed)) seeds.push_back(seed);
  }
  return seeds;
}

}  // namespace halftape::programs
