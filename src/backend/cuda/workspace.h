#pragma once

#include <algorithm>

#include "backend/specs.h"
#include "core/gpu.h"
#include "core/shape.h"
#include "kernels/kernels.h"

// What the CUDA back end needs for a spec. It is plain host code, so a dry run knows it with no toolkit.

namespace halftape::cuda {

/// What every product is offered, whatever it needs, so that memory does not depend on the algorithm.
inline constexpr std::int64_t lt_workspace_bytes = 32 << 20;

/// Into how many pieces to cut a reduction that has too few outputs to fill a GPU. It follows from the
/// shape alone, so the order of the additions is the same on every card.
inline std::int64_t reduction_pieces(const ReduceSpec& spec) {
  constexpr std::int64_t blocks_wanted = 512;
  if (spec.gives_indices()) return 1;
  const std::int64_t blocks = spec.outer * ceil_div(spec.inner, kernels::reduce_block_columns);
  const std::int64_t least_length = spec.inner == 1 ? 16384 : 128;
  return std::max<std::int64_t>(1, std::min(blocks_wanted / blocks, spec.length / least_length));
}

template <class Spec>
std::int64_t workspace_bytes(Device, const Spec&) {
  return 0;
}

inline std::int64_t workspace_bytes(Device, const GemmSpec&) { return lt_workspace_bytes; }

inline std::int64_t workspace_bytes(Device, const ReduceSpec& spec) {
  const std::int64_t pieces = reduction_pieces(spec);
  return pieces > 1 ? spec.outer * pieces * spec.inner * size_of(compute_dtype(spec.in.dtype)) : 0;
}

/// Attention works in shared memory, of which compute capability 7.5 has 64 KiB. The backward's tiles must
/// fit.
inline std::int64_t workspace_bytes(Device device, const AttentionSpec& spec) {
  const std::int64_t largest = gpu::properties_or_stand_in(device).compute_capability >= 80 ? 256 : 128;
  const std::int64_t size = std::max(spec.key_size, spec.value_size);
  check(size <= largest, "attention: on ", device, " the head size is at most ", largest, ", got ", size);
  return 0;
}

inline std::int64_t workspace_bytes(Device, const AttentionGradSpec& spec) {
  return spec.batch * spec.heads * spec.queries * sizeof(float);
}

}  // namespace halftape::cuda
