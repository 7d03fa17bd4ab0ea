#pragma once

#include <cfloat>

#include "kernels/attention_spans.cuh"
#include "kernels/flash_tiles.cuh"

// What turns a warp's dot products into scores: the scale, the edges, masks and dropout. Scores are kept in
// powers of 2, not of e, because that is the exponential that the hardware has.

namespace halftape::kernels::flash {

__device__ inline int sequence_of(const AttentionSpec& spec, int head) {
  return head / static_cast<int>(spec.heads);
}

/// One warp's patch of one head's scores. Its fragment has a row for each query or, if `ByKey`, for each key.
template <int Rows, int Columns, bool ByKey = false>
struct Patch {
  using Scores = Fragment<Rows, Columns>;
  static constexpr int queries = std::array{Rows, Columns}[ByKey];
  static constexpr int keys = std::array{Columns, Rows}[ByKey];
  static constexpr float log2_e = 1.44269504f;
  static_assert(queries <= warp_size && keys <= 64 && Scores::size <= 64);

  const AttentionSpec& spec;
  int head;
  int first_query;
  int first_key;

  __device__ static int query(int i) { return ByKey ? Scores::column(i) : Scores::row(i); }
  __device__ static int key(int i) { return ByKey ? Scores::row(i) : Scores::column(i); }

  __device__ bool is_hidden() const { return spec.causal && causal_lead() <= -queries; }

  /// What cannot be seen becomes -inf.
  __device__ __forceinline__ void score(Scores& dots) const {
    const float scale = static_cast<float>(spec.scale) * log2_e;
    dots.each([&](float& dot, int) { dot *= scale; });
    // Counted from the lane's first value, so that each test below is against a constant.
    const int keys_left = static_cast<int>(spec.keys) - first_key - key(0);
    if (spec.mask.buffer) add_mask(dots, keys_left);
    if (spec.hides_past()) hide_past(dots);
    const int lead = spec.causal ? causal_lead() : keys;
    if (first_key + keys <= spec.keys && lead >= keys - 1) return;
    const int lane_lead = lead + query(0) - key(0);
    dots.each([&](float& dot, int i) {
      if (key_step(i) >= keys_left || key_step(i) - query_step(i) > lane_lead) dot = -math::infinity<float>;
    });
  }

  /// A bit for each of this lane's values, set if dropout keeps it. Each lane draws for one query.
  __device__ __forceinline__ std::uint64_t draw() const {
    std::uint64_t kept = 0;
    if (spec.dropout.p == 0) return kept;
    std::uint64_t of_query = 0;
#pragma unroll 1
    for (int block = 0; block < keys; block += 4) {
      const math::RandomBits bits = spec.dropout_bits(head, first_query + lane(), first_key + block);
      for (int i = 0; i < 4; ++i) of_query |= std::uint64_t{spec.dropout.keeps(bits[i])} << (block + i);
    }
#pragma unroll 1
    for (int i = 0; i < Scores::size; ++i)
      kept |= (__shfl_sync(all_lanes, of_query, query(i)) >> key(i) & 1) << i;
    return kept;
  }

  /// It leaves dropout's scale to the caller.
  __device__ __forceinline__ void drop(Scores& weights, std::uint64_t kept) const {
    if (spec.dropout.p != 0) weights.each([&](float& weight, int i) { weight = kept >> i & 1 ? weight : 0; });
  }

 private:
  __device__ static constexpr int query_step(int i) { return ByKey ? Scores::across(i) : Scores::down(i); }
  __device__ static constexpr int key_step(int i) { return ByKey ? Scores::down(i) : Scores::across(i); }

  /// How far the first query stands past the first key.
  __device__ int causal_lead() const { return first_query + static_cast<int>(spec.query_offset) - first_key; }

  /// Hides what lies before each query's window or document. Each lane looks up one query.
  __device__ __forceinline__ void hide_past(Scores& scores) const {
    const int mine = first_query + lane();
    const int hidden = lane() < queries && mine < spec.queries
                           ? static_cast<int>(spec.first_key(sequence_of(spec, head), mine)) - first_key
                           : 0;
    if (__ballot_sync(all_lanes, hidden > 0) == 0) return;
    // Of every 8 queries a lane has values for one or, if they are its columns, for two neighbours.
    constexpr int run = ByKey ? 2 : 1;
    const auto lane_hidden = make_pack<queries / 8 * run>(
        [&](int n) { return __shfl_sync(all_lanes, hidden, query(0) + n / run * 8 + n % run) - key(0); });
    scores.each([&](float& score, int i) {
      if (key_step(i) < lane_hidden[query_step(i) / 8 * run + query_step(i) % 8])
        score = -math::infinity<float>;
    });
  }

  __device__ __forceinline__ void add_mask(Scores& scores, int keys_left) const {
    const Matrix mask = spec.matrix(spec.mask, head).at(first_query + query(0), first_key + key(0));
    const int queries_left = static_cast<int>(spec.queries) - first_query - query(0);
    scores.each([&](float& score, int i) {
      if (query_step(i) < queries_left && key_step(i) < keys_left)
        score = masked(score, mask, query_step(i), key_step(i));
    });
  }

  /// The lowest float is a usual mask, and must not overflow to -inf, which would hide a whole row.
  __device__ __noinline__ static float masked(float score, Matrix mask, int query, int key) {
    const float term = AttentionSpec::masked(0.0f, mask, query, key);
    if (term == -math::infinity<float>) return term;
    return score + (term < -FLT_MAX / 2 ? -FLT_MAX / 2 : term) * log2_e;
  }
};

/// Calls `body(head, first owned row)` for each of this block's tasks. Under a causal mask the last queries
/// and the first keys have most to do, so they start first. Keys come with the first head that they serve.
template <int Owned, bool ByKey = false, class Body>
__device__ __forceinline__ void for_each_task(const AttentionSpec& spec, const Body& body) {
  const auto per_head = static_cast<int>(ceil_div(ByKey ? spec.keys : spec.queries, Owned));
  const int group = ByKey ? static_cast<int>(spec.group) : 1;
  const int tasks = static_cast<int>(spec.batch * spec.heads) / group * per_head;
  for (auto task = static_cast<int>(block_index()); task < tasks; task += static_cast<int>(block_count())) {
    __syncthreads();  // Slower warps may still be using the last task's tiles.
    body(task / per_head * group, (ByKey ? task % per_head : per_head - 1 - task % per_head) * Owned);
  }
}

/// The shape of the work for one type and the heads up to a size. A warp owns as many rows as its registers
/// can sum. The tiles take at most 48 KiB, so that two blocks fit in a GeForce card's 100 KiB.
template <class HalfType, int HeadSize>
struct Variant {
  using Half = HalfType;
  static constexpr int size = HeadSize;
  static constexpr int warp_rows = size <= 64 ? 32 : 16;
  static constexpr int owned_rows = warps * warp_rows;
  /// The rows in a stage: of keys forward and backward, and of queries for the keys' gradient. More would
  /// spill or not fit.
  static constexpr int forward_keys = size <= 32 ? 64 : 32;
  static constexpr int backward_keys = size <= 64 ? 32 : 16;
  static constexpr int backward_queries = size <= 32 ? 32 : 16;
  static constexpr bool is_built = ptx::has_ampere || std::is_same_v<Half, __half>;
  using Owned = Tile<Half, owned_rows, size>;
  using Sums = Fragment<warp_rows, size>;

  template <int Rows>
  struct KeysAndValues {
    static constexpr int rows = Rows;
    Tile<Half, Rows, size> key;
    Tile<Half, Rows, size> value;
  };

  static Grid grid(std::int64_t heads, std::int64_t rows, std::size_t shared_bytes) {
    return {heads * ceil_div(rows, owned_rows), threads, shared_bytes};
  }
};

/// Streams the keys and values that the block's queries can see past `use(stage, patch)`.
template <class V, class Stage, class Use>
__device__ __forceinline__ void stream_keys(const AttentionSpec& spec, int head, int first,
                                            std::array<Stage, 2>& stages, const Use& use) {
  const Matrix key = spec.key_matrix(spec.key, head);
  const Matrix value = spec.key_matrix(spec.value, head);
  const Span span = keys_seen_by(spec, sequence_of(spec, head), first, V::owned_rows, Stage::rows);
  const auto end = static_cast<int>(span.end);
  const auto fill = [&](auto& stage, int keys) {
    stage.key.fill(key, keys, end, spec.key_size);
    stage.value.fill(value, keys, end, spec.key_size);
  };
  stream<Stage::rows>(stages, static_cast<int>(span.begin), end, fill, [&](const auto& stage, int keys) {
    const Patch<V::warp_rows, Stage::rows> patch{spec, head, first + warp_in_block() * V::warp_rows, keys};
    if (!patch.is_hidden()) use(stage, patch);
  });
}

template <class Body>
void with_variant(const AttentionSpec& spec, const Body& body) {
  const auto with_size = [&]<class Half>(Half) {
    if (spec.key_size <= 32) return body(Variant<Half, 32>{});
    if (spec.key_size <= 64) return body(Variant<Half, 64>{});
    body(Variant<Half, 128>{});
  };
  if (spec.query.buffer.dtype == DType::f16) return with_size(__half{});
  with_size(__nv_bfloat16{});
}

}  // namespace halftape::kernels::flash
