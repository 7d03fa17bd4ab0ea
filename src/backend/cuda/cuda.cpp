#include "backend/cuda/cuda.h"

#include <halftape/tuning.h>

#include <algorithm>

#include "array/array.h"
#include "core/cuda_check.h"
#include "core/gpu.h"

namespace halftape::cuda {
namespace {

/// Into how many pieces to cut a reduction that has too few outputs to fill a GPU. It follows from the
/// shape alone, so the order of the additions is the same on every card.
std::int64_t reduction_pieces(const ReduceJob& job) {
  constexpr std::int64_t blocks_wanted = 512;
  if (job.kind == ReduceJob::Kind::argmax) return 1;
  const std::int64_t blocks = job.outer * ceil_div(job.inner, kernels::reduce_block_columns);
  const std::int64_t least_length = job.inner == 1 ? 16384 : 128;
  return std::max<std::int64_t>(1, std::min(blocks_wanted / blocks, job.length / least_length));
}

}  // namespace

void with_queue(Device device, const std::function<void(const kernels::Queue&)>& submit) {
  const gpu::CurrentDevice current(device);
  submit(
      {current_stream(device).native(), gpu::properties(device).processors, gpu::bad_index_record(device)});
}

void run(Device device, const ReduceJob& job) {
  const std::int64_t pieces = reduction_pieces(job);
  if (pieces == 1) return with_queue(device, [&](const auto& queue) { kernels::launch(queue, job, 1); });

  const Array partials = Array::empty({job.outer, pieces, job.inner}, compute_dtype(job.in.dtype), device,
                                      MemoryCategory::workspace);
  ReduceJob first = job;
  ReduceJob second = job;
  first.out = second.in = partials.buffer();
  first.scale = 1;
  second.length = pieces;
  with_queue(device, [&](const auto& queue) {
    kernels::launch(queue, first, pieces);
    kernels::launch(queue, second, 1);
  });
}

void run(Device device, const EmbeddingGradJob& job) {
  with_queue(device, [&](const auto& queue) { kernels::launch(queue, job, deterministic()); });
}

void run(Device device, const AttentionJob& job) {
  // The backward kernels' tiles must fit in shared memory, of which compute capability 7.5 has 64 KiB.
  const std::int64_t largest = gpu::properties(device).compute_capability >= 80 ? 256 : 128;
  const std::int64_t size = std::max(job.key_size, job.value_size);
  check(size <= largest, "attention: on ", device, " the head size is at most ", largest, ", got ", size);
  with_queue(device, [&](const auto& queue) { kernels::launch(queue, job); });
}

void run(Device device, const AttentionGradJob& job) {
  const Array expected =
      Array::empty({job.batch, job.heads, job.queries}, DType::f32, device, MemoryCategory::workspace);
  with_queue(device, [&](const auto& queue) { kernels::launch(queue, job, expected.buffer().as<float>()); });
}

}  // namespace halftape::cuda
