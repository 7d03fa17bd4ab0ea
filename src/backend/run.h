#pragma once

#include <halftape/device.h>

#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"

namespace halftape {

/// The one door to the back ends: all arithmetic in the library passes through here.
template <class Job>
void run(Device device, const Job& job) {
  if constexpr (HALFTAPE_CUDA != 0) {
    if (device.is_cuda()) return cuda::run(device, job);
  }
  cpu::run(job);
}

}  // namespace halftape
