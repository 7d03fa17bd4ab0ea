#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/jobs.h"
#include "backend/optimizer_jobs.h"
#include "backend/window_jobs.h"
#include "core/bad_index.h"

// Each function queues a job's kernels on the current device. None allocates or waits.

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

void launch(const Queue& queue, const MapJob& job);
/// Cuts the length into `pieces`, and writes [outer, pieces, inner].
void launch(const Queue& queue, const ReduceJob& job, std::int64_t pieces);
void launch(const Queue& queue, const RandomJob& job);
void launch(const Queue& queue, const EmbeddingJob& job);
void launch(const Queue& queue, const EmbeddingGradJob& job, bool in_order);
void launch(const Queue& queue, const LayerNormJob& job);
void launch(const Queue& queue, const LayerNormGradJob& job);
/// What those two use for wide or unaligned rows. The second stops at the partial sums.
void launch_walked(const Queue& queue, const LayerNormJob& job);
void launch_walked(const Queue& queue, const LayerNormGradJob& job);
void launch(const Queue& queue, const SoftmaxJob& job);
void launch(const Queue& queue, const SoftmaxGradJob& job);
void launch(const Queue& queue, const CrossEntropyJob& job);
/// For head sizes up to 256.
void launch(const Queue& queue, const AttentionJob& job);
/// `expected` is workspace for one float per query.
void launch(const Queue& queue, const AttentionGradJob& job, float* expected);
/// The same two on tensor cores. A build with no code for compute capability 8.0 or later lacks them.
bool has_flash_attention();
void launch_flash(const Queue& queue, const AttentionJob& job);
void launch_flash(const Queue& queue, const AttentionGradJob& job, float* expected);
void launch(const Queue& queue, const UnfoldJob& job);
void launch(const Queue& queue, const FoldJob& job);
void launch(const Queue& queue, const PoolJob& job);
void launch(const Queue& queue, const PoolGradJob& job);
void launch(const Queue& queue, const SquareSumJob& job);
void launch(const Queue& queue, const DecideJob& job);
void launch(const Queue& queue, const UpdateJob& job);
void launch(const Queue& queue, const LossScaleJob& job);

}  // namespace halftape::kernels
