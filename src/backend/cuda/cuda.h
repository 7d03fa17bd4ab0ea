#pragma once

#include <halftape/device.h>

#include <functional>

#include "backend/specs.h"
#include "kernels/kernels.h"

namespace halftape::cuda {

/// Calls `submit` with `device` current and this thread's stream for it.
void with_queue(Device device, const std::function<void(const kernels::Queue&)>& submit);

/// Most specs are just their kernels.
template <class Spec>
void run(Device device, const Spec& spec, void* /*workspace*/) {
  with_queue(device, [&](const kernels::Queue& queue) { kernels::launch(queue, spec); });
}

// These use the workspace that workspace.h states, or choose a method.
void run(Device device, const GemmSpec& spec, void* workspace);
void run(Device device, const ReduceSpec& spec, void* workspace);
void run(Device device, const EmbeddingGradSpec& spec, void* workspace);
void run(Device device, RandomSpec spec, void* workspace);
void run(Device device, AttentionSpec spec, void* workspace);
void run(Device device, AttentionGradSpec spec, void* workspace);

}  // namespace halftape::cuda
