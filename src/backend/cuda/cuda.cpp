#include "backend/cuda/cuda.h"

#include <halftape/tuning.h>

#include "backend/cuda/workspace.h"
#include "core/capture.h"
#include "core/cuda_check.h"
#include "core/gpu.h"

namespace halftape::cuda {
namespace {

/// A draw that the step being captured made must move on with each launch of its graph.
math::DropoutDraw for_replays(math::DropoutDraw draw) {
  if (active_capture == nullptr) return draw;
  const RandomState first = active_capture->first_random;
  if (draw.random.seed == first.seed && draw.random.position >= first.position)
    draw.moved = active_capture->random_moved;
  return draw;
}

}  // namespace

void with_queue(Device device, const std::function<void(const kernels::Queue&)>& submit) {
  const gpu::CurrentDevice current(device);
  submit({current_stream(device).native(), gpu::properties(device).processors,
          gpu::shared_memory_bytes(device), gpu::bad_index_record(device)});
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

void run(Device device, RandomJob job, void*) {
  with_queue(device, [&](const auto& queue) {
    job.draw = for_replays(job.draw);
    kernels::launch(queue, job);
  });
}

void run(Device device, AttentionJob job, void*) {
  with_queue(device, [&](const auto& queue) {
    job.dropout = for_replays(job.dropout);
    if (job.tensor_cores && kernels::has_flash_attention()) return kernels::launch_flash(queue, job);
    kernels::launch(queue, job);
  });
}

void run(Device device, AttentionGradJob job, void* workspace) {
  with_queue(device, [&](const auto& queue) {
    job.dropout = for_replays(job.dropout);
    auto* expected = static_cast<float*>(workspace);
    if (job.tensor_cores && kernels::has_flash_attention())
      return kernels::launch_flash(queue, job, expected);
    kernels::launch(queue, job, expected);
  });
}

}  // namespace halftape::cuda
