#include "kernels/flash_scores.cuh"

// Attention's backward on tensor cores. With weights p and their gradients g, a score's gradient is
// p (g - expected), where expected = sum(p g), which is also the output dotted with its gradient.
// One kernel owns queries and another keys. That makes the scores twice, but needs no atomics.

namespace halftape::kernels {
namespace {

using namespace flash;

template <class V>
struct QueryGradientShared {
  typename V::Owned query;
  typename V::Owned grad_out;
  std::array<typename V::template KeysAndValues<V::backward_keys>, 2> stages;
};

/// A quad's share each of one query's `expected`.
template <class V>
__device__ __forceinline__ float lane_expected(const AttentionGradSpec& spec, int head, int query) {
  using Chunk = Vector<typename V::Half, chunk>;
  const auto* out = spec.matrix(spec.forward_out, head).at(query, 0).buffer.template as<const Chunk>();
  const auto* grad = spec.matrix(spec.out, head).at(query, 0).buffer.template as<const Chunk>();
  float sum = 0;
#pragma unroll
  for (int first = 0; first < V::size / chunk; first += 4) {
    if (first + lane() % 4 >= static_cast<int>(spec.key_size) / chunk) break;
    const Chunk a = out[first + lane() % 4];
    const Chunk b = grad[first + lane() % 4];
#pragma unroll
    for (int i = 0; i < chunk; ++i) sum += convert<float>(a.elements[i]) * convert<float>(b.elements[i]);
  }
  return sum;
}

template <class V>
__device__ __forceinline__ void query_gradient(const AttentionGradSpec& spec, float* all_expected, int head,
                                               int first) {
  auto& shared = *static_cast<QueryGradientShared<V>*>(ptx::dynamic_shared());
  constexpr int rows = V::Sums::lane_rows;
  const auto queries = static_cast<int>(spec.queries);
  const auto keep_scale = static_cast<float>(spec.dropout.keep_scale);
  shared.query.fill(spec.matrix(spec.query, head), first, queries, spec.key_size);
  shared.grad_out.fill(spec.matrix(spec.out, head), first, queries, spec.key_size);

  Pack<rows, float2> statistics{};
  const auto expected = make_pack<rows>([&](int r) {
    const int query = first + warp_in_block() * V::warp_rows + 8 * r + lane() / 4;
    const float sum = quad_reduce(query < queries ? lane_expected<V>(spec, head, query) : 0, Sum{});
    if (query >= queries) return sum;
    statistics[r] = spec.statistics.as<float2>()[head * spec.queries + query];
    if (lane() % 4 == 0) all_expected[head * spec.queries + query] = sum;
    return sum;
  });

  typename V::Sums sums;
  stream_keys<V>(spec, head, first, shared.stages, [&](const auto& stage, const auto& patch) {
    const std::uint64_t kept = patch.draw();
    auto scores = dots(shared.query, stage.key);
    patch.score(scores);
    auto grads = dots(shared.grad_out, stage.value);
    patch.drop(grads, kept);
    grads.each([&](float& grad, int i) {
      const int r = grads.lane_row(i);
      grad =
          ptx::exp2(scores.values[i] - statistics[r].x) * statistics[r].y * (grad * keep_scale - expected[r]);
    });
    add_weighted(sums, grads, stage.key);
  });
  sums.each([&](float& sum, int) { sum *= static_cast<float>(spec.scale); });
  shared.query.write(sums, spec.matrix(spec.grad_query, head), first, queries, spec.key_size);
}

template <class V>
struct KeyGradientShared {
  struct Stage {
    Tile<typename V::Half, V::backward_queries, V::size> query;
    Tile<typename V::Half, V::backward_queries, V::size> grad_out;
    std::array<float2, V::backward_queries> statistics;
    std::array<float, V::backward_queries> expected;
  };

  typename V::Owned key;
  typename V::Owned value;
  std::array<Stage, 2> stages;
  // Here and not in registers, which the sums fill. Nor can the compiler then keep what follows from them.
  int first_head;
  Span queries;
};

/// Adds what the queries of one `member` of the group of heads give the block's keys and values.
template <class V>
__device__ __forceinline__ void add_from_queries(const AttentionGradSpec& spec, const float* all_expected,
                                                 int member, int first, typename V::Sums& grad_key,
                                                 typename V::Sums& grad_value) {
  auto& shared = *static_cast<KeyGradientShared<V>*>(ptx::dynamic_shared());
  const auto queries = static_cast<int>(spec.queries);
  const auto keep_scale = static_cast<float>(spec.dropout.keep_scale);
  const auto head = [&] { return shared.first_head + member; };

  // Queries past the end get statistics of 0, and so weights of 0.
  const Matrix query = spec.matrix(spec.query, head());
  const Matrix grad_out = spec.matrix(spec.out, head());
  const auto fill = [&](auto& stage, int from) {
    stage.query.fill(query, from, queries, spec.key_size);
    stage.grad_out.fill(grad_out, from, queries, spec.key_size);
    if (thread_in_block() >= V::backward_queries) return;
    const bool inside = from + lane() < queries;
    const int at = inside ? head() * queries + from + lane() : 0;
    ptx::copy_async<8>(&stage.statistics[lane()], spec.statistics.as<float2>() + at, inside);
    ptx::copy_async<4>(&stage.expected[lane()], all_expected + at, inside);
  };

  const auto use = [&](const auto& stage, int from) {
    const Patch<V::warp_rows, V::backward_queries, true> patch{spec, head(), from,
                                                               first + warp_in_block() * V::warp_rows};
    if (patch.is_hidden()) return;
    const std::uint64_t kept = patch.draw();
    auto weights = dots(shared.key, stage.query);
    patch.score(weights);
    weights.each([&](float& weight, int i) {
      const float2 statistics = stage.statistics[patch.query(i)];
      weight = ptx::exp2(weight - statistics.x) * statistics.y;
    });
    auto grads = dots(shared.value, stage.grad_out);
    patch.drop(grads, kept);
    grads.each([&](float& grad, int i) {
      grad = weights.values[i] * (grad * keep_scale - stage.expected[patch.query(i)]);
    });
    patch.drop(weights, kept);
    add_weighted(grad_key, grads, stage.query);
    add_weighted(grad_value, weights, stage.grad_out);
  };
  stream<V::backward_queries>(shared.stages, static_cast<int>(shared.queries.begin),
                              static_cast<int>(shared.queries.end), fill, use);
}

template <class V>
__device__ __forceinline__ void key_gradient(const AttentionGradSpec& spec, const float* all_expected,
                                             int first_head, int first) {
  auto& shared = *static_cast<KeyGradientShared<V>*>(ptx::dynamic_shared());
  const auto keys = static_cast<int>(spec.keys);
  shared.key.fill(spec.key_matrix(spec.key, first_head), first, keys, spec.key_size);
  shared.value.fill(spec.key_matrix(spec.value, first_head), first, keys, spec.key_size);

  const Span queries = queries_that_see(spec, sequence_of(spec, first_head), first, V::owned_rows);
  if (thread_in_block() == 0) {
    shared.first_head = first_head;
    shared.queries = queries;
  }

  typename V::Sums grad_key;
  typename V::Sums grad_value;
  int member = 0;
  do {
    __syncthreads();  // For thread 0's writes, and for warps that are still using the last head's stages.
    add_from_queries<V>(spec, all_expected, member, first, grad_key, grad_value);
  } while (++member < static_cast<int>(spec.group));
  grad_key.each([&](float& sum, int) { sum *= static_cast<float>(spec.scale); });
  grad_value.each([&](float& sum, int) { sum *= static_cast<float>(spec.dropout.keep_scale); });
  shared.key.write(grad_key, spec.key_matrix(spec.grad_key, shared.first_head), first, keys, spec.key_size);
  shared.value.write(grad_value, spec.key_matrix(spec.grad_value, shared.first_head), first, keys,
                     spec.key_size);
}

template <class V>
__global__ void __launch_bounds__(threads, resident_blocks)
    flash_query_gradient(const __grid_constant__ AttentionGradSpec spec, float* expected) {
  if constexpr (V::is_built)
    for_each_task<V::owned_rows>(
        spec, [&](int head, int first) { query_gradient<V>(spec, expected, head, first); });
}

template <class V>
__global__ void __launch_bounds__(threads, resident_blocks)
    flash_key_gradient(const __grid_constant__ AttentionGradSpec spec, const float* expected) {
  if constexpr (V::is_built)
    for_each_task<V::owned_rows, true>(
        spec, [&](int head, int first) { key_gradient<V>(spec, expected, head, first); });
}

}  // namespace

void launch_flash(const Queue& queue, const AttentionGradSpec& spec, float* expected) {
  with_variant(spec, [&]<class V>(V) {
    start("attention's gradient", flash_query_gradient<V>, queue,
          V::grid(spec.batch * spec.heads, spec.queries, sizeof(QueryGradientShared<V>)), spec, expected);
    start("attention's gradient", flash_key_gradient<V>, queue,
          V::grid(spec.key_heads(), spec.keys, sizeof(KeyGradientShared<V>)), spec, expected);
  });
}

}  // namespace halftape::kernels
