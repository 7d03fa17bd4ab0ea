#include "kernels/flash_scores.cuh"

// Attention's forward on tensor cores, after FlashAttention-2 (Dao, 2023).

namespace halftape::kernels {
namespace {

using namespace flash;

template <class V>
struct ForwardShared {
  typename V::Owned query;
  std::array<typename V::template KeysAndValues<V::forward_keys>, 2> stages;
};

template <class V>
__device__ __forceinline__ void attend(const AttentionSpec& spec, int head, int first) {
  auto& shared = *static_cast<ForwardShared<V>*>(ptx::dynamic_shared());
  constexpr int rows = V::Sums::lane_rows;
  const auto queries = static_cast<int>(spec.queries);
  typename V::Sums out;
  Pack<rows> peaks = make_pack<rows>([](int) { return -math::infinity<float>; });
  Pack<rows> lane_totals{};

  shared.query.fill(spec.matrix(spec.query, head), first, queries, spec.key_size);
  stream_keys<V>(spec, head, first, shared.stages, [&](const auto& stage, const auto& patch) {
    const std::uint64_t kept = patch.draw();
    auto weights = dots(shared.query, stage.key);
    patch.score(weights);

    // Online softmax: when a row's peak rises, what it has summed so far shrinks to match.
    const Pack<rows> earlier = peaks;
    weights.each(
        [&](float score, int i) { peaks[weights.lane_row(i)] = fmaxf(peaks[weights.lane_row(i)], score); });
    peaks = make_pack<rows>(
        [&](int r) { return quad_reduce(peaks[r], [](float a, float b) { return fmaxf(a, b); }); });
    const auto shifts = make_pack<rows>([&](int r) { return math::softmax_shift(peaks[r]); });
    const auto shrink = make_pack<rows>([&](int r) { return ptx::exp2(earlier[r] - shifts[r]); });
    lane_totals = make_pack<rows>([&](int r) { return lane_totals[r] * shrink[r]; });
    out.each([&](float& sum, int i) { sum *= shrink[out.lane_row(i)]; });
    weights.each([&](float& weight, int i) {
      weight = ptx::exp2(weight - shifts[weights.lane_row(i)]);
      lane_totals[weights.lane_row(i)] += weight;
    });

    patch.drop(weights, kept);
    add_weighted(out, weights, stage.value);
  });

  const auto factors = make_pack<rows>([&](int r) {
    const float total = quad_reduce(lane_totals[r], Sum{});
    const float inverse_total = total == 0 ? 0 : 1 / total;
    const int query = first + warp_in_block() * V::warp_rows + 8 * r + lane() / 4;
    if (lane() % 4 == 0 && query < queries)
      spec.statistics.as<float2>()[head * spec.queries + query] = {math::softmax_shift(peaks[r]),
                                                                   inverse_total};
    return inverse_total * static_cast<float>(spec.dropout.keep_scale);
  });
  out.each([&](float& sum, int i) { sum *= factors[out.lane_row(i)]; });
  shared.query.write(out, spec.matrix(spec.out, head), first, queries, spec.key_size);
}

template <class V>
__global__ void __launch_bounds__(threads, resident_blocks)
    flash_attention(const __grid_constant__ AttentionSpec spec) {
  if constexpr (V::is_built)
    for_each_task<V::owned_rows>(spec, [&](int head, int first) { attend<V>(spec, head, first); });
}

}  // namespace

bool has_flash_attention(DType dtype) {
  if (dtype == DType::f16) return true;
  cudaFuncAttributes attributes{};
  const auto* any = reinterpret_cast<const void*>(flash_attention<Variant<__half, 64>>);
  gpu::check_cuda(cudaFuncGetAttributes(&attributes, any), "attention");
  return attributes.ptxVersion >= 80;
}

void launch_flash(const Queue& queue, const AttentionSpec& spec) {
  with_variant(spec, [&]<class V>(V) {
    start("attention", flash_attention<V>, queue,
          V::grid(spec.batch * spec.heads, spec.queries, sizeof(ForwardShared<V>)), spec);
  });
}

}  // namespace halftape::kernels
