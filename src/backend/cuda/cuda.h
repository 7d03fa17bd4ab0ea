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
void run(Device device, const Job& job) {
  with_queue(device, [&](const kernels::Queue& queue) { kernels::launch(queue, job); });
}

// These first need workspace, a check or a choice of method.
void run(Device device, const GemmJob& job);
void run(Device device, const ReduceJob& job);
void run(Device device, const EmbeddingGradJob& job);
void run(Device device, const AttentionJob& job);
void run(Device device, const AttentionGradJob& job);

}  // namespace halftape::cuda
