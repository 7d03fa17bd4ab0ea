#pragma once

#include <halftape/device.h>

#include <functional>

#include "backend/jobs.h"
#include "kernels/kernels.h"

namespace halftape::cuda {

/// Calls `submit` with `device` current and this thread's stream for it.
void with_queue(Device device, const std::function<void(const kernels::Queue&)>& submit);

/// Most jobs are just their kernels.
template <class Job>
void run(Device device, const Job& job, void* /*workspace*/) {
  with_queue(device, [&](const kernels::Queue& queue) { kernels::launch(queue, job); });
}

// These use the workspace that workspace.h states, or choose a method.
void run(Device device, const GemmJob& job, void* workspace);
void run(Device device, const ReduceJob& job, void* workspace);
void run(Device device, const EmbeddingGradJob& job, void* workspace);
void run(Device device, RandomJob job, void* workspace);
void run(Device device, AttentionJob job, void* workspace);
void run(Device device, AttentionGradJob job, void* workspace);

}  // namespace halftape::cuda
