#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/head_specs.h"
#include "backend/nf4_specs.h"
#include "backend/optimizer_specs.h"
#include "backend/specs.h"
#include "backend/window_specs.h"
#include "core/bad_index.h"

// Each function queues a spec's kernels on the current device. None allocates or waits.

namespace halftape::kernels {

struct Queue {
  void* stream = nullptr;
  int multiprocessors = 1;
  /// The most that one block can ask for.
  std::size_t shared_bytes = 0;
  BadIndex* bad_index = nullptr;
};

/// The outputs that one block of a column reduction covers.
inline constexpr int reduce_block_columns = 128;

void launch(const Queue& queue, const MapSpec& spec);
/// Cuts the length into `pieces`, and writes [outer, pieces, inner].
void launch(const Queue& queue, const ReduceSpec& spec, std::int64_t pieces);
void launch(const Queue& queue, const CountingSpec& spec);
void launch(const Queue& queue, const RandomSpec& spec);
void launch(const Queue& queue, const EmbeddingSpec& spec);
void launch(const Queue& queue, const EmbeddingGradSpec& spec, bool in_order);
void launch(const Queue& queue, const LayerNormSpec& spec);
void launch(const Queue& queue, const LayerNormGradSpec& spec);
/// What those two use for wide or unaligned rows. The second stops at the partial sums.
void launch_walked(const Queue& queue, const LayerNormSpec& spec);
void launch_walked(const Queue& queue, const LayerNormGradSpec& spec);
void launch(const Queue& queue, const SoftmaxSpec& spec);
void launch(const Queue& queue, const SoftmaxGradSpec& spec);
void launch(const Queue& queue, const CrossEntropySpec& spec);
void launch(const Queue& queue, const SliceLossSpec& spec);
void launch(const Queue& queue, const SliceLossGradSpec& spec);
void launch(const Queue& queue, const Nf4EncodeSpec& spec);
void launch(const Queue& queue, const Nf4ScalesSpec& spec);
void launch(const Queue& queue, const Nf4DecodeSpec& spec);
void launch(const Queue& queue, const RotarySpec& spec);
/// For head sizes up to 256.
void launch(const Queue& queue, const AttentionSpec& spec);
/// `expected` is workspace for one float per query.
void launch(const Queue& queue, const AttentionGradSpec& spec, float* expected);
/// The same two on tensor cores. A build with no code for compute capability 8.0 or later lacks them.
bool has_flash_attention();
void launch_flash(const Queue& queue, const AttentionSpec& spec);
void launch_flash(const Queue& queue, const AttentionGradSpec& spec, float* expected);
void launch(const Queue& queue, const UnfoldSpec& spec);
void launch(const Queue& queue, const FoldSpec& spec);
void launch(const Queue& queue, const PoolSpec& spec);
void launch(const Queue& queue, const PoolGradSpec& spec);
void launch(const Queue& queue, const SquareSumSpec& spec);
void launch(const Queue& queue, const DecideSpec& spec);
void launch(const Queue& queue, const UpdateSpec& spec);
void launch(const Queue& queue, const DecodeSpec& spec);
void launch(const Queue& queue, const KeepSpec& spec);
void launch(const Queue& queue, const LossScaleSpec& spec);

}  // namespace halftape::kernels
