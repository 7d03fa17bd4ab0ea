#include "backend/cuda/cuda.h"

#include <halftape/tuning.h>

#include "backend/cuda/workspace.h"
#include "core/cuda_check.h"
#include "core/gpu.h"

namespace halftape::cuda {

void with_queue(Device device, const std::function<void(const kernels::Queue&)>& submit) {
  const gpu::CurrentDevice current(device);
  submit(
      {current_stream(device).native(), gpu::properties(device).processors, gpu::bad_index_record(device)});
}

void run(Device device, const ReduceJob& job, void* workspace) {
  const std::int64_t pieces = reduction_pieces(job);
  if (pieces == 1) return with_queue(device, [&](const auto& queue) { kernels::launch(queue, job, 1); });

  ReduceJob first = job;
  ReduceJob second = job;
  first.out = second.in = {workspace, compute_dtype(job.in.dtype)};
  first.scale = 1;
  second.length = pieces;
  with_queue(device, [&](const auto& queue) {
    kernels::launch(queue, first, pieces);
    kernels::launch(queue, second, 1);
  });
}

void run(Device device, const EmbeddingGradJob& job, void*) {
  with_queue(device, [&](const auto& queue) { kernels::launch(queue, job, deterministic()); });
}

void run(Device device, const AttentionGradJob& job, void* workspace) {
  with_queue(device, [&](const auto& queue) { kernels::launch(queue, job, static_cast<float*>(workspace)); });
}

}  // namespace halftape::cuda
