#include <algorithm>
#include <initializer_list>

#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

// Layer and RMS norm that read each byte once. A thread keeps one pack of columns, with its weights, through
// a group of rows, and holds several rows at a time so that their loads and reductions overlap.

namespace halftape::kernels {
namespace {

constexpr int most_threads = 512;
constexpr int forward_group_rows = 16;
/// One sector of memory, so that even a narrow model has a strip for each multiprocessor.
constexpr int gradient_strip = 8;

/// This thread's pack of each of the rows that a block has in hand.
template <int Width>
struct Held {
  static constexpr int rows = 16 / Width;
  using Values = std::array<Pack<Width>, rows>;
  using Bits = std::array<uint4, rows>;

  std::int64_t first;
  std::int64_t end;
  std::int64_t width;

  __device__ static int column() { return Width * thread_in_block(); }
  __device__ bool has(int r) const { return first + r < end && column() < width; }
  __device__ std::int64_t at(int r) const { return (first + r) * width + column(); }

  /// Apart from `decode`, so that no load waits for another. What is missing is 0.
  __device__ __forceinline__ Bits fetch(Buffer source) const {
    return make_pack<rows>(
        [&](int r) { return source && has(r) ? load_bits<Width>(source + at(r)) : uint4{}; });
  }

  /// Lane r gets the first element of row r, for the warp to share.
  __device__ __forceinline__ float fetch_origins(Buffer source) const {
    return source && lane() < rows && first + lane() < end ? load_one<float>(source, (first + lane()) * width)
                                                           : 0;
  }

  __device__ __forceinline__ static Values decode(const Bits& bits, DType dtype) {
    return make_pack<rows>([&](int r) { return unpack<Width>(bits[r], dtype); });
  }

  __device__ __forceinline__ void write(int r, const Pack<Width>& values, Buffer out) const {
    if (out && has(r)) store_bits<Width>(pack_bits(values, out.dtype), out + at(r));
  }

  __device__ __forceinline__ static Pack<Width> parameter(Buffer optional, std::int64_t width,
                                                          float otherwise) {
    return load<Width>(optional, column(), optional ? width - column() : 0, otherwise);
  }
};

/// Each of the values, summed over the block and divided by `width`.
template <std::size_t Count>
__device__ __forceinline__ auto block_means(const std::array<float, Count>& values, std::int64_t width) {
  __shared__ std::array<Vector<float, Count>, most_threads / warp_size> of_warp;
  const auto sums = make_pack<Count>([&](int i) { return warp_reduce(values[i], Sum{}); });
  if (lane() == 0) of_warp[warp_in_block()] = {sums};
  __syncthreads();
  Pack<Count> totals{};
  for (int warp = 0; warp < block_size() / warp_size; ++warp) {
    const Vector<float, Count> next = of_warp[warp];
    totals = make_pack<Count>([&](int i) { return totals[i] + next.elements[i]; });
  }
  __syncthreads();  // The next call overwrites of_warp.
  return make_pack<Count>([&](int i) { return totals[i] / static_cast<float>(width); });
}

template <int Width>
__global__ void __launch_bounds__(most_threads) layer_norm(const __grid_constant__ LayerNormSpec spec) {
  using Rows = Held<Width>;
  const Pack<Width> weight = Rows::parameter(spec.weight, spec.width, 1);
  const Pack<Width> bias = Rows::parameter(spec.bias, spec.width, 0);
  for (std::int64_t group = block_index(); group * forward_group_rows < spec.rows; group += block_count()) {
    const std::int64_t end = std::min(spec.rows, (group + 1) * forward_group_rows);
    for (Rows rows{group * forward_group_rows, end, spec.width}; rows.first < end; rows.first += Rows::rows) {
      const auto x_bits = rows.fetch(spec.x);
      const auto residual_bits = rows.fetch(spec.residual);
      float origins = spec.centred ? rows.fetch_origins(spec.x) + rows.fetch_origins(spec.residual) : 0;
      auto x = Rows::decode(x_bits, spec.x.dtype);
      if (spec.residual) {
        const auto as_stored = [&](const Pack<Width>& sum) {  // As backward will see it.
          return unpack<Width>(pack_bits(sum, spec.sum.dtype), spec.sum.dtype);
        };
        origins = as_stored({origins})[0];
        const auto residual = Rows::decode(residual_bits, spec.residual.dtype);
#pragma unroll
        for (int r = 0; r < Rows::rows; ++r) {
          const auto sum = make_pack<Width>([&](int i) { return x[r][i] + residual[r][i]; });
          rows.write(r, sum, spec.sum);
          x[r] = as_stored(sum);
        }
      }

      const auto sums = make_pack<Rows::rows>([&](int r) {
        const float origin = __shfl_sync(all_lanes, origins, r);
        x[r] = make_pack<Width>([&](int i) { return rows.has(r) ? x[r][i] - origin : 0; });
        return fold(x[r], Sum{});
      });
      const auto means = spec.centred ? block_means(sums, spec.width) : Pack<Rows::rows>{};
      const auto squares = make_pack<Rows::rows>([&](int r) {
        x[r] = make_pack<Width>([&](int i) { return rows.has(r) ? x[r][i] - means[r] : 0; });
        return fold(make_pack<Width>([&](int i) { return x[r][i] * x[r][i]; }), Sum{});
      });
      const auto variances = block_means(squares, spec.width);
#pragma unroll
      for (int r = 0; r < Rows::rows; ++r) {
        const float inverse_std = 1 / sqrtf(variances[r] + static_cast<float>(spec.eps));
        if (spec.statistics && thread_in_block() == 0 && rows.has(r))
          spec.statistics.as<float2>()[rows.first + r] = {means[r], inverse_std};
        rows.write(r, make_pack<Width>([&](int i) { return x[r][i] * inverse_std * weight[i] + bias[i]; }),
                   spec.out);
      }
    }
  }
}

template <int Width>
__global__ void __launch_bounds__(most_threads)
    layer_norm_gradient(const __grid_constant__ LayerNormGradSpec spec) {
  using Rows = Held<Width>;
  const Pack<Width> weight = Rows::parameter(spec.weight, spec.width, 1);
  for (std::int64_t group = block_index(); group < spec.groups; group += block_count()) {
    const std::int64_t end = std::min(spec.rows, (group + 1) * spec.rows_per_group);
    Pack<Width> grad_weight{};
    Pack<Width> grad_bias{};
    for (Rows rows{group * spec.rows_per_group, end, spec.width}; rows.first < end;
         rows.first += Rows::rows) {
      const auto x_bits = rows.fetch(spec.x);
      const auto grad_bits = rows.fetch(spec.grad);
      const auto bypass_bits = rows.fetch(spec.grad_of_sum);
      const float2 mine = lane() < Rows::rows && rows.first + lane() < end
                              ? spec.statistics.as<float2>()[rows.first + lane()]
                              : float2{};
      const float origins = spec.centred ? rows.fetch_origins(spec.x) : 0;
      auto normalized = Rows::decode(x_bits, spec.x.dtype);
      auto grad = Rows::decode(grad_bits, spec.grad.dtype);
      Pack<2 * Rows::rows> sums{};
#pragma unroll
      for (int r = 0; r < Rows::rows; ++r) {
        const float origin = __shfl_sync(all_lanes, origins, r);
        const float mean = __shfl_sync(all_lanes, mine.x, r);
        const float inverse_std = __shfl_sync(all_lanes, mine.y, r);
#pragma unroll
        for (int i = 0; i < Width; ++i) {
          normalized[r][i] = rows.has(r) ? (normalized[r][i] - origin - mean) * inverse_std : 0;
          grad_weight[i] += grad[r][i] * normalized[r][i];
          grad_bias[i] += grad[r][i];
          grad[r][i] *= weight[i];
          sums[2 * r] += grad[r][i];
          sums[2 * r + 1] += grad[r][i] * normalized[r][i];
        }
      }
      if (!spec.grad_x) continue;

      const auto means = block_means(sums, spec.width);
      const auto bypass = Rows::decode(bypass_bits, spec.grad_of_sum.dtype);
#pragma unroll
      for (int r = 0; r < Rows::rows; ++r) {
        const float inverse_std = __shfl_sync(all_lanes, mine.y, r);
        const float mean = spec.centred ? means[2 * r] : 0;
        const auto result = make_pack<Width>([&](int i) {
          return (grad[r][i] - mean - normalized[r][i] * means[2 * r + 1]) * inverse_std + bypass[r][i];
        });
        rows.write(r, result, spec.grad_x);
        rows.write(r, result, spec.grad_x_copy);
      }
    }
    if (!spec.partials) continue;
    const std::int64_t count = spec.width - Rows::column();
    store(grad_weight, spec.partials, 2 * group * spec.width + Rows::column(), count);
    store(grad_bias, spec.partials, (2 * group + 1) * spec.width + Rows::column(), count);
  }
}

/// A block takes a strip of the weight's or the bias's partial sums, and its threads share the groups.
__global__ void layer_norm_parameter_gradients(const LayerNormGradSpec spec, std::int64_t strips) {
  constexpr int across = gradient_strip / 4;
  constexpr int warps = default_block / warp_size;
  __shared__ std::array<Vector<float, 4>, std::size_t{warps} * across> of_warp;
  const auto add = [](const Pack<4>& a, const Pack<4>& b) {
    return make_pack<4>([&](int i) { return a[i] + b[i]; });
  };
  for (std::int64_t task = block_index(); task < 2 * strips; task += block_count()) {
    const Buffer out = task < strips ? spec.grad_weight : spec.grad_bias;
    if (!out) continue;
    const std::int64_t column = task % strips * gradient_strip + thread_in_block() % across * 4;
    const Buffer partials{spec.partials.as<float>() + task / strips * spec.width};
    Pack<4> total{};
#pragma unroll 4
    for (std::int64_t group = thread_in_block() / across; group < spec.groups;
         group += default_block / across)
      total = add(total, load<4>(partials, 2 * group * spec.width + column, spec.width - column));
    for (int distance = warp_size / 2; distance >= across; distance /= 2)
      total = add(total, make_pack<4>([&](int i) { return __shfl_xor_sync(all_lanes, total[i], distance); }));
    if (lane() < across) of_warp[warp_in_block() * across + lane()] = {total};
    __syncthreads();
    if (thread_in_block() < across) {
      for (int warp = 1; warp < warps; ++warp) total = add(total, of_warp[warp * across + lane()].elements);
      store(total, out, column, spec.width - column);
    }
    __syncthreads();  // The next task overwrites of_warp.
  }
}

/// The pack with which a block can hold rows of these buffers; 0 if they are too wide, or not aligned.
int held_pack(std::int64_t width, std::initializer_list<Buffer> buffers) {
  const bool halves = std::ranges::all_of(buffers, [](Buffer b) { return !b || is_half(b.dtype); });
  const int pack = halves ? 8 : 4;
  const bool aligned = std::ranges::all_of(buffers, [&](Buffer b) {
    return !b || (is_floating(b.dtype) && reinterpret_cast<std::uintptr_t>(b.data) % 16 == 0);
  });
  return aligned && width % pack == 0 && width / pack <= most_threads ? pack : 0;
}

Grid block_for_each_group(std::int64_t groups, std::int64_t packs) {
  return {groups, static_cast<int>(round_up(packs, warp_size))};
}

}  // namespace

void launch(const Queue& queue, const LayerNormSpec& spec) {
  const int pack = held_pack(spec.width, {spec.x, spec.residual, spec.sum, spec.out});
  if (pack == 0) return launch_walked(queue, spec);
  start("layer_norm", pack == 8 ? layer_norm<8> : layer_norm<4>, queue,
        block_for_each_group(ceil_div(spec.rows, forward_group_rows), spec.width / pack), spec);
}

void launch(const Queue& queue, const LayerNormGradSpec& spec) {
  if (const int pack =
          held_pack(spec.width, {spec.x, spec.grad, spec.grad_of_sum, spec.grad_x, spec.grad_x_copy})) {
    start("layer_norm's gradient", pack == 8 ? layer_norm_gradient<8> : layer_norm_gradient<4>, queue,
          block_for_each_group(spec.groups, spec.width / pack), spec);
  } else {
    launch_walked(queue, spec);
  }
  const std::int64_t strips = spec.partials ? ceil_div(spec.width, gradient_strip) : 0;
  start("layer_norm's gradient", layer_norm_parameter_gradients, queue, {2 * strips}, spec, strips);
}

}  // namespace halftape::kernels
