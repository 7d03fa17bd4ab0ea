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

void run(Device device, const ReduceSpec& spec, void* workspace) {
  const std::int64_t pieces = reduction_pieces(spec);
  if (pieces == 1) return with_queue(device, [&](const auto& queue) { kernels::launch(queue, spec, 1); });

  ReduceSpec first = spec;
  ReduceSpec second = spec;
  first.out = second.in = {workspace, compute_dtype(spec.in.dtype)};
  first.scale = 1;
  second.length = pieces;
  with_queue(device, [&](const auto& queue) {
    kernels::launch(queue, first, pieces);
    kernels::launch(queue, second, 1);
  });
}

void run(Device device, const EmbeddingGradSpec& spec, void*) {
  with_queue(device, [&](const auto& queue) { kernels::launch(queue, spec, deterministic()); });
}

void run(Device device, RandomSpec spec, void*) {
  with_queue(device, [&](const auto& queue) {
    spec.draw = for_replays(spec.draw);
    kernels::launch(queue, spec);
  });
}

void run(Device device, AttentionSpec spec, void*) {
  with_queue(device, [&](const auto& queue) {
    spec.dropout = for_replays(spec.dropout);
    if (spec.tensor_cores && kernels::has_flash_attention(spec.query.buffer.dtype))
      return kernels::launch_flash(queue, spec);
    kernels::launch(queue, spec);
  });
}

void run(Device device, AttentionGradSpec spec, void* workspace) {
  with_queue(device, [&](const auto& queue) {
    spec.dropout = for_replays(spec.dropout);
    auto* expected = static_cast<float*>(workspace);
    if (spec.tensor_cores && kernels::has_flash_attention(spec.query.buffer.dtype))
      return kernels::launch_flash(queue, spec, expected);
    kernels::launch(queue, spec, expected);
  });
}

}  // namespace halftape::cuda
