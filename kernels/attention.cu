#include "kernels/attention_spans.cuh"
#include "kernels/attention_tiles.cuh"
#include "kernels/ptx.cuh"

// Tiled attention on plain CUDA cores, which never stores the scores. A block owns some queries and streams
// the keys past them; for the keys' gradients it is the other way round. Each output has one owner, so
// there are no atomics and the order of every sum is fixed.

namespace halftape::kernels {
namespace {

using namespace tiles;

/// The rules for one head's scores.
struct Head {
  __device__ Head(const AttentionSpec& attention, std::int64_t head)
      : spec(attention),
        index(head),
        sequence(head / attention.heads),
        mask(attention.mask.buffer ? attention.matrix(attention.mask, head) : Matrix{}) {}

  __device__ Matrix of(const Heads& heads) const { return spec.matrix(heads, index); }
  __device__ Matrix keys_of(const Heads& heads) const { return spec.key_matrix(heads, index); }
  __device__ std::int64_t position(std::int64_t query) const { return index * spec.queries + query; }

  __device__ bool sees(std::int64_t query, std::int64_t key) const {
    return query < spec.queries && key < spec.key_end(query + 1) &&
           (!spec.hides_past() || key >= spec.first_key(sequence, query));
  }

  __device__ float score(float dot, std::int64_t query, std::int64_t key) const {
    const float scaled = dot * static_cast<float>(spec.scale);
    return mask.buffer ? AttentionSpec::masked(scaled, mask, query, key) : scaled;
  }

  __device__ float keep_factor(std::int64_t query, std::int64_t key) const {
    return spec.dropout.p == 0 ? 1 : draw(spec, index, query, key);
  }

  /// Inlined at each of its many uses, this would be most of the kernels' code.
  __device__ __noinline__ static float draw(const AttentionSpec& spec, std::int64_t index, std::int64_t query,
                                            std::int64_t key) {
    const math::RandomBits bits = spec.dropout_bits(index, query, key);
    const std::int64_t word = key % 4;
    return spec.dropout.factor<float>(word == 0   ? bits[0]
                                      : word == 1 ? bits[1]
                                      : word == 2 ? bits[2]
                                                  : bits[3]);
  }

  /// The softmax again, from the statistics that the forward kept.
  __device__ float weight(float dot, std::int64_t query, std::int64_t key) const {
    if (!sees(query, key)) return 0;
    const float* statistics = spec.statistics.as<float>() + 2 * position(query);
    return expf(score(dot, query, key) - statistics[0]) * statistics[1];
  }

  const AttentionSpec& spec;
  std::int64_t index;
  std::int64_t sequence;
  Matrix mask;
};

/// Calls `body(head, first owned row)` for each of this block's tasks. Where a `group` of heads shares the
/// rows, `head` is the first of them.
template <class Body>
__device__ __forceinline__ void for_each_task(const AttentionSpec& spec, std::int64_t rows,
                                              std::int64_t group, const Body& body) {
  const std::int64_t per_head = ceil_div(rows, owned_rows);
  const std::int64_t tasks = spec.batch * spec.heads / group * per_head;
  for (std::int64_t task = block_index(); task < tasks; task += block_count()) {
    __syncthreads();  // Slower warps may still be reading the last task's tiles.
    body(Head(spec, task / per_head * group), task % per_head * owned_rows);
  }
}

template <int Slices>
struct ForwardTiles {
  Owned<Slices> query;
  Streamed<Slices> key;
  Streamed<Slices> value;
};

template <int Slices>
__global__ void __launch_bounds__(warps* warp_size) attention(const __grid_constant__ AttentionSpec spec) {
  auto& shared = *static_cast<ForwardTiles<Slices>*>(ptx::dynamic_shared());
  for_each_task(spec, spec.queries, 1, [&](const Head& head, std::int64_t first) {
    shared.query.fill(head.of(spec.query), first, spec.queries, spec.key_size);
    Sums<Slices> out;
    PerRow peaks = make_pack<rows_per_warp>([](int) { return -math::infinity<float>; });
    PerRow lane_totals{};
    const Span span = keys_seen_by(spec, head.sequence, first, owned_rows, streamed_rows);
    for (std::int64_t keys = span.begin; keys < span.end; keys += streamed_rows) {
      shared.key.fill(head.keys_of(spec.key), keys, spec.keys, spec.key_size);
      shared.value.fill(head.keys_of(spec.value), keys, spec.keys, spec.value_size);
      __syncthreads();
      PerRow weights = dots(shared.query, shared.key, spec.key_size);
#pragma unroll
      for (int r = 0; r < rows_per_warp; ++r) {
        // Online softmax: when a row's peak rises, what it has summed so far shrinks to match.
        const std::int64_t query = first + owned_row(r);
        const std::int64_t key = keys + lane();
        const float score =
            head.sees(query, key) ? head.score(weights[r], query, key) : -math::infinity<float>;
        const float peak = Max{}(peaks[r], warp_reduce(score, Max{}));
        const float shrink = expf(peaks[r] - math::softmax_shift(peak));
        const float weight = expf(score - math::softmax_shift(peak));
        peaks[r] = peak;
        lane_totals[r] = lane_totals[r] * shrink + weight;
        weights[r] = weight * head.keep_factor(query, key);
        out.scale(r, shrink);
      }
      out.add(weights, shared.value);
      __syncthreads();
    }
#pragma unroll
    for (int r = 0; r < rows_per_warp; ++r) {
      const float total = warp_reduce(lane_totals[r], Sum{});
      const float inverse_total = total == 0 ? 0 : 1 / total;
      out.scale(r, inverse_total);
      if (lane() != 0 || first + owned_row(r) >= spec.queries) continue;
      float* statistics = spec.statistics.as<float>() + 2 * head.position(first + owned_row(r));
      statistics[0] = math::softmax_shift(peaks[r]);
      statistics[1] = inverse_total;
    }
    out.write(head.of(spec.out), first, spec.queries, spec.value_size);
  });
}

/// A side is queries with the output's gradient, or keys with their values.
template <int Slices>
struct BackwardTiles {
  Owned<Slices> owned_for_scores;
  Owned<Slices> owned_for_values;
  Streamed<Slices> streamed_for_scores;
  Streamed<Slices> streamed_for_values;
};

/// With weights p and their gradients g, a score's gradient is p (g - expected), where expected = sum(p g).
/// The usual shortcut to that, output dot its gradient, inherits the output's rounding. So this sums p g key
/// and p key apart, combines them at the end, and leaves `expected` for the keys' kernel.
template <int Slices>
__global__ void __launch_bounds__(warps* warp_size)
    attention_query_gradient(const __grid_constant__ AttentionGradSpec spec, float* expected) {
  auto& shared = *static_cast<BackwardTiles<Slices>*>(ptx::dynamic_shared());
  for_each_task(spec, spec.queries, 1, [&](const Head& head, std::int64_t first) {
    shared.owned_for_scores.fill(head.of(spec.query), first, spec.queries, spec.key_size);
    shared.owned_for_values.fill(head.of(spec.out), first, spec.queries, spec.value_size);
    Sums<Slices> grad_query;
    Sums<Slices> mean_key;
    PerRow lane_expected{};
    const Span span = keys_seen_by(spec, head.sequence, first, owned_rows, streamed_rows);
    for (std::int64_t keys = span.begin; keys < span.end; keys += streamed_rows) {
      shared.streamed_for_scores.fill(head.keys_of(spec.key), keys, spec.keys, spec.key_size);
      shared.streamed_for_values.fill(head.keys_of(spec.value), keys, spec.keys, spec.value_size);
      __syncthreads();
      const PerRow scores = dots(shared.owned_for_scores, shared.streamed_for_scores, spec.key_size);
      const PerRow grad_weights = dots(shared.owned_for_values, shared.streamed_for_values, spec.value_size);
      const std::int64_t key = keys + lane();
      const PerRow weights =
          make_pack<rows_per_warp>([&](int r) { return head.weight(scores[r], first + owned_row(r), key); });
      const PerRow products = make_pack<rows_per_warp>(
          [&](int r) { return weights[r] * grad_weights[r] * head.keep_factor(first + owned_row(r), key); });
      lane_expected = make_pack<rows_per_warp>([&](int r) { return lane_expected[r] + products[r]; });
      grad_query.add(products, shared.streamed_for_scores);
      mean_key.add(weights, shared.streamed_for_scores);
      __syncthreads();
    }
#pragma unroll
    for (int r = 0; r < rows_per_warp; ++r) {
      const float total = warp_reduce(lane_expected[r], Sum{});
      if (lane() == 0 && first + owned_row(r) < spec.queries)
        expected[head.position(first + owned_row(r))] = total;
      grad_query.rows[r] = make_pack<Slices>([&](int slice) {
        return (grad_query.rows[r][slice] - total * mean_key.rows[r][slice]) * static_cast<float>(spec.scale);
      });
    }
    grad_query.write(head.of(spec.grad_query), first, spec.queries, spec.key_size);
  });
}

template <int Slices>
__global__ void __launch_bounds__(warps* warp_size)
    attention_key_gradient(const __grid_constant__ AttentionGradSpec spec, const float* expected) {
  auto& shared = *static_cast<BackwardTiles<Slices>*>(ptx::dynamic_shared());
  for_each_task(spec, spec.keys, spec.group, [&](const Head& first_head, std::int64_t first) {
    shared.owned_for_scores.fill(first_head.keys_of(spec.key), first, spec.keys, spec.key_size);
    shared.owned_for_values.fill(first_head.keys_of(spec.value), first, spec.keys, spec.value_size);
    Sums<Slices> grad_key;
    Sums<Slices> grad_value;
    const Span span = queries_that_see(spec, first_head.sequence, first, owned_rows);
    for (std::int64_t member = 0; member < spec.group; ++member) {
      const Head head(spec, first_head.index + member);
      for (std::int64_t queries = span.begin; queries < span.end; queries += streamed_rows) {
        shared.streamed_for_scores.fill(head.of(spec.query), queries, spec.queries, spec.key_size);
        shared.streamed_for_values.fill(head.of(spec.out), queries, spec.queries, spec.value_size);
        __syncthreads();
        const PerRow scores = dots(shared.owned_for_scores, shared.streamed_for_scores, spec.key_size);
        const PerRow grad_weights =
            dots(shared.owned_for_values, shared.streamed_for_values, spec.value_size);
        const std::int64_t query = queries + lane();
        const float query_expected = query < spec.queries ? expected[head.position(query)] : 0;
        PerRow kept_weights;
        PerRow grad_dots;
#pragma unroll
        for (int r = 0; r < rows_per_warp; ++r) {
          const float weight = head.weight(scores[r], query, first + owned_row(r));
          const float keep = head.keep_factor(query, first + owned_row(r));
          kept_weights[r] = weight * keep;
          grad_dots[r] = weight * (grad_weights[r] * keep - query_expected) * static_cast<float>(spec.scale);
        }
        grad_key.add(grad_dots, shared.streamed_for_scores);
        grad_value.add(kept_weights, shared.streamed_for_values);
        __syncthreads();
      }
    }
    grad_key.write(first_head.keys_of(spec.grad_key), first, spec.keys, spec.key_size);
    grad_value.write(first_head.keys_of(spec.grad_value), first, spec.keys, spec.value_size);
  });
}

Grid grid_for(std::int64_t heads, std::int64_t rows, std::size_t shared_bytes) {
  return {heads * ceil_div(rows, owned_rows), warps * warp_size, shared_bytes};
}

template <class Body>
void with_slices(const AttentionSpec& spec, const Body& body) {
  const std::int64_t size = std::max(spec.key_size, spec.value_size);
  if (size <= 32) return body(std::integral_constant<int, 1>{});
  if (size <= 64) return body(std::integral_constant<int, 2>{});
  if (size <= 128) return body(std::integral_constant<int, 4>{});
  body(std::integral_constant<int, 8>{});
}

}  // namespace

void launch(const Queue& queue, const AttentionSpec& spec) {
  with_slices(spec, [&]<int Slices>(std::integral_constant<int, Slices>) {
    start("attention", attention<Slices>, queue,
          grid_for(spec.batch * spec.heads, spec.queries, sizeof(ForwardTiles<Slices>)), spec);
  });
}

void launch(const Queue& queue, const AttentionGradSpec& spec, float* expected) {
  with_slices(spec, [&]<int Slices>(std::integral_constant<int, Slices>) {
    constexpr std::size_t shared_bytes = sizeof(BackwardTiles<Slices>);
    start("attention's gradient", attention_query_gradient<Slices>, queue,
          grid_for(spec.batch * spec.heads, spec.queries, shared_bytes), spec, expected);
    start("attention's gradient", attention_key_gradient<Slices>, queue,
          grid_for(spec.key_heads(), spec.keys, shared_bytes), spec, expected);
  });
}

}  // namespace halftape::kernels
