#pragma once

#include <halftape/device.h>

#include "array/array.h"
#include "backend/cuda/cuda.h"
#include "backend/cuda/workspace.h"
#include "backend/primitives.h"
#include "core/capture.h"
#include "core/dry.h"
#include "core/observer.h"

namespace halftape {

/// The one door to the back ends: all arithmetic in the library passes through here. In a dry run a spec
/// takes its workspace and does nothing else.
template <class Spec>
void run(Device device, const Spec& spec) {
  const std::int64_t bytes = device.is_cuda() ? cuda::workspace_bytes(device, spec) : 0;
  const Array workspace =
      bytes > 0 ? Array::empty({bytes}, DType::u8, device, MemoryCategory::workspace) : Array();
  if (Observer::any()) note_work(work_of(spec));
  if (device.is_cpu()) {
    interrupt_capture("computes on the CPU");
    return cpu::run(spec);
  }
  if constexpr (HALFTAPE_CUDA != 0) {
    if (dry_state == nullptr) cuda::run(device, spec, workspace.buffer().data);
  }
}

}  // namespace halftape
