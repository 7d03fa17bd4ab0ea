#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "core/cuda_check.h"
#include "core/shape.h"
#include "kernels/kernels.h"

namespace halftape::kernels {

inline constexpr int warp_size = 32;
inline constexpr int default_block = 256;
inline constexpr std::size_t static_shared_bytes = 1024;

struct Grid {
  /// How many blocks there is work for. Fewer may start, so every kernel strides over its work.
  std::int64_t blocks = 1;
  int threads = default_block;
  std::size_t shared_bytes = 0;
};

inline Grid thread_for_each(std::int64_t items) { return {ceil_div(items, default_block)}; }
inline Grid warp_for_each(std::int64_t items) { return {ceil_div(items, default_block / warp_size)}; }

/// Starts a kernel and checks that it started. Every launch goes through here.
template <class... Parameters>
void start(const char* name, void (*kernel)(Parameters...), const Queue& queue, Grid grid,
           std::type_identity_t<Parameters>... arguments) {
  constexpr std::int64_t blocks_per_multiprocessor = 32;
  // A kernel has 48 KiB without asking, of which its own variables take at most `static_shared_bytes`.
  constexpr std::size_t shared_without_asking = (48 << 10) - static_shared_bytes;
  if (grid.blocks == 0) return;
  if (grid.shared_bytes > shared_without_asking) {
    const auto* entry = reinterpret_cast<const void*>(kernel);
    // Always the same number, or another thread's launch could lower it before this one.
    gpu::check_cuda(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                         static_cast<int>(queue.shared_bytes - static_shared_bytes)),
                    name);
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(std::min(grid.blocks, blocks_per_multiprocessor * queue.multiprocessors));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(queue.stream);
  gpu::check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

__device__ inline int thread_in_block() { return static_cast<int>(threadIdx.x); }
__device__ inline int block_size() { return static_cast<int>(blockDim.x); }
__device__ inline int lane() { return thread_in_block() % warp_size; }
__device__ inline int warp_in_block() { return thread_in_block() / warp_size; }

__device__ inline std::int64_t block_index() { return blockIdx.x; }
__device__ inline std::int64_t block_count() { return gridDim.x; }
__device__ inline std::int64_t thread_index() { return block_index() * block_size() + thread_in_block(); }
__device__ inline std::int64_t thread_count() { return block_count() * block_size(); }
__device__ inline std::int64_t warp_index() { return thread_index() / warp_size; }
__device__ inline std::int64_t warp_count() { return thread_count() / warp_size; }

/// The first report stands until the host reads it.
__device__ inline void report(BadIndex* record, BadIndex::Source source, std::int64_t index,
                              std::int64_t limit) {
  if (atomicCAS(&record->source, BadIndex::none, source) != BadIndex::none) return;
  record->index = index;
  record->limit = limit;
}

}  // namespace halftape::kernels
