#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/primitives.h"
#include "core/bad_index.h"

// The launches that need more than their spec. `HT_PRIMITIVE` declares the others.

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

/// Cuts the length into `pieces`, and writes [outer, pieces, inner].
void launch(const Queue& queue, const ReduceSpec& spec, std::int64_t pieces);
void launch(const Queue& queue, const EmbeddingGradSpec& spec, bool in_order);
/// What layer norm uses for wide or unaligned rows. The second stops at the partial sums.
void launch_walked(const Queue& queue, const LayerNormSpec& spec);
void launch_walked(const Queue& queue, const LayerNormGradSpec& spec);
/// `expected` is workspace for one float per query.
void launch(const Queue& queue, const AttentionGradSpec& spec, float* expected);
/// Attention on tensor cores. A build with no code for compute capability 8.0 or later has only FP16.
bool has_flash_attention(DType dtype);
void launch_flash(const Queue& queue, const AttentionSpec& spec);
void launch_flash(const Queue& queue, const AttentionGradSpec& spec, float* expected);

}  // namespace halftape::kernels
