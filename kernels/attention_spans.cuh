#pragma once

#include "kernels/collective.cuh"

// Which rows a block of attention must stream past those that it owns. Document positions need not be in any
// order, so each one that could matter is read. Every thread of the block must call these.

namespace halftape::kernels {

struct Span {
  std::int64_t begin;
  std::int64_t end;
};

/// The keys that any of `count` queries can see, from a multiple of `step`.
__device__ __forceinline__ Span keys_seen_by(const AttentionSpec& spec, std::int64_t sequence,
                                             std::int64_t first_query, int count, int step) {
  const std::int64_t end = spec.key_end(first_query + count);
  if (!spec.hides_past()) return {0, end};
  std::int64_t begin = end;
#pragma unroll 1
  for (int i = lane(); i < count && first_query + i < spec.queries; i += warp_size)
    begin = std::min(begin, spec.first_key(sequence, first_query + i));
  begin = warp_reduce(begin, [](std::int64_t a, std::int64_t b) { return std::min(a, b); });
  return {begin / step * step, end};
}

/// The queries that can see any of `count` keys.
__device__ __forceinline__ Span queries_that_see(const AttentionSpec& spec, std::int64_t sequence,
                                                 std::int64_t first_key, int count) {
  const std::int64_t begin = spec.first_query(first_key);
  if (!spec.hides_past()) return {begin, spec.queries};
  const std::int64_t window = std::min(spec.window, spec.queries + spec.query_offset);
  const std::int64_t window_end = std::min(spec.queries, spec.first_query(first_key + count - 1 + window));
  if (!spec.document_positions.buffer) return {begin, window_end};
  std::int64_t end = begin;
#pragma unroll 4
  for (std::int64_t query = begin + thread_in_block(); query < window_end; query += block_size()) {
    if (spec.first_key(sequence, query) < first_key + count) end = query + 1;
  }
  return {begin, block_reduce(end, Max{})};
}

}  // namespace halftape::kernels
