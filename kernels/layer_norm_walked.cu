#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

// Layer and RMS norm for rows of any width and alignment. A warp takes a row and walks it several times, of
// which only the first reaches DRAM.

namespace halftape::kernels {
namespace {

/// Calls `body(column, elements left)` for each of this lane's packs.
template <class Body>
__device__ __forceinline__ void for_each_pack(std::int64_t width, const Body& body) {
  for (std::int64_t column = 4 * lane(); column < width; column += 4 * warp_size)
    body(column, width - column);
}

__device__ __forceinline__ Pack<4> load_or(Buffer optional, std::int64_t at, std::int64_t count,
                                           float otherwise) {
  return optional ? load<4>(optional, at, count) : Pack<4>{otherwise, otherwise, otherwise, otherwise};
}

__device__ __forceinline__ float row_mean(float lane_sum, std::int64_t width) {
  return warp_reduce(lane_sum, Sum{}) / static_cast<float>(width);
}

struct Statistics {
  float origin;
  float mean;
  float inverse_std;

  __device__ __forceinline__ static Statistics of(const LayerNormGradSpec& spec, std::int64_t row) {
    const float2 saved = spec.statistics.as<float2>()[row];
    return {spec.centred ? load_one<float>(spec.x, row * spec.width) : 0, saved.x, saved.y};
  }

  /// The padding comes out as 0.
  __device__ __forceinline__ Pack<4> normalized(Buffer x, std::int64_t at, std::int64_t count) const {
    const Pack<4> values = load<4>(x, at, count);
    return make_pack<4>([&](int i) { return i < count ? (values[i] - origin - mean) * inverse_std : 0; });
  }
};

__global__ void layer_norm_walked(const LayerNormSpec spec) {
  // Backward will see the rounded sum, so that is what is normalised. A thread reads only what it wrote.
  const Buffer source = spec.residual ? spec.sum : spec.x;
  for (std::int64_t row = warp_index(); row < spec.rows; row += warp_count()) {
    const std::int64_t first = row * spec.width;
    for_each_pack(spec.residual ? spec.width : 0, [&](std::int64_t column, std::int64_t count) {
      const Pack<4> x = load<4>(spec.x, first + column, count);
      const Pack<4> residual = load<4>(spec.residual, first + column, count);
      store(make_pack<4>([&](int i) { return x[i] + residual[i]; }), spec.sum, first + column, count);
    });

    Statistics statistics{0, 0, 1};
    if (spec.centred) {
      statistics.origin = __shfl_sync(all_lanes, lane() == 0 ? load_one<float>(source, first) : 0.0f, 0);
      float sum = 0;
      for_each_pack(spec.width, [&](std::int64_t column, std::int64_t count) {
        sum += fold(statistics.normalized(source, first + column, count), Sum{});
      });
      statistics.mean = row_mean(sum, spec.width);
    }
    float squares = 0;
    for_each_pack(spec.width, [&](std::int64_t column, std::int64_t count) {
      const Pack<4> centred = statistics.normalized(source, first + column, count);
      squares += fold(make_pack<4>([&](int i) { return centred[i] * centred[i]; }), Sum{});
    });
    statistics.inverse_std = 1 / sqrtf(row_mean(squares, spec.width) + static_cast<float>(spec.eps));
    if (spec.statistics && lane() == 0)
      spec.statistics.as<float2>()[row] = {statistics.mean, statistics.inverse_std};

    for_each_pack(spec.width, [&](std::int64_t column, std::int64_t count) {
      const Pack<4> normalized = statistics.normalized(source, first + column, count);
      const Pack<4> weight = load_or(spec.weight, column, count, 1);
      const Pack<4> bias = load_or(spec.bias, column, count, 0);
      store(make_pack<4>([&](int i) { return normalized[i] * weight[i] + bias[i]; }), spec.out,
            first + column, count);
    });
  }
}

__global__ void layer_norm_input_gradient(const LayerNormGradSpec spec) {
  for (std::int64_t row = warp_index(); row < spec.rows; row += warp_count()) {
    const std::int64_t first = row * spec.width;
    const Statistics statistics = Statistics::of(spec, row);
    const auto weighted_grad = [&](std::int64_t column, std::int64_t count) {
      const Pack<4> grad = load<4>(spec.grad, first + column, count);
      const Pack<4> weight = load_or(spec.weight, column, count, 1);
      return make_pack<4>([&](int i) { return grad[i] * weight[i]; });
    };

    float mean = 0;
    float projection = 0;
    for_each_pack(spec.width, [&](std::int64_t column, std::int64_t count) {
      const Pack<4> grad = weighted_grad(column, count);
      const Pack<4> normalized = statistics.normalized(spec.x, first + column, count);
      mean += fold(grad, Sum{});
      projection += fold(make_pack<4>([&](int i) { return grad[i] * normalized[i]; }), Sum{});
    });
    mean = spec.centred ? row_mean(mean, spec.width) : 0;
    projection = row_mean(projection, spec.width);

    for_each_pack(spec.width, [&](std::int64_t column, std::int64_t count) {
      const Pack<4> grad = weighted_grad(column, count);
      const Pack<4> normalized = statistics.normalized(spec.x, first + column, count);
      const Pack<4> bypass = load_or(spec.grad_of_sum, first + column, count, 0);
      const Pack<4> result = make_pack<4>([&](int i) {
        return (grad[i] - mean - normalized[i] * projection) * statistics.inverse_std + bypass[i];
      });
      store(result, spec.grad_x, first + column, count);
      if (spec.grad_x_copy) store(result, spec.grad_x_copy, first + column, count);
    });
  }
}

/// A thread takes one pack of columns down one group of rows.
__global__ void layer_norm_parameter_partials(const LayerNormGradSpec spec, std::int64_t packs) {
  for (std::int64_t task = thread_index(); task < spec.groups * packs; task += thread_count()) {
    const std::int64_t group = task / packs;
    const std::int64_t column = task % packs * 4;
    const std::int64_t count = spec.width - column;
    const std::int64_t end = std::min(spec.rows, (group + 1) * spec.rows_per_group);
    Pack<4> weight{};
    Pack<4> bias{};
    for (std::int64_t row = group * spec.rows_per_group; row < end; ++row) {
      const std::int64_t at = row * spec.width + column;
      const Pack<4> grad = load<4>(spec.grad, at, count);
      const Pack<4> normalized = Statistics::of(spec, row).normalized(spec.x, at, count);
      weight = make_pack<4>([&](int i) { return weight[i] + grad[i] * normalized[i]; });
      bias = make_pack<4>([&](int i) { return bias[i] + grad[i]; });
    }
    store(weight, spec.partials, 2 * group * spec.width + column, count);
    store(bias, spec.partials, (2 * group + 1) * spec.width + column, count);
  }
}

}  // namespace

void launch_walked(const Queue& queue, const LayerNormSpec& spec) {
  start("layer_norm", layer_norm_walked, queue, warp_for_each(spec.rows), spec);
}

void launch_walked(const Queue& queue, const LayerNormGradSpec& spec) {
  if (spec.partials) {
    const std::int64_t packs = ceil_div(spec.width, 4);
    start("layer_norm's gradient", layer_norm_parameter_partials, queue, thread_for_each(spec.groups * packs),
          spec, packs);
  }
  if (spec.grad_x)
    start("layer_norm's gradient", layer_norm_input_gradient, queue, warp_for_each(spec.rows), spec);
}

}  // namespace halftape::kernels
