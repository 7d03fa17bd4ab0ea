#include "kernels/collective.cuh"
#include "kernels/plane_tiles.cuh"

// A block keeps to one channel, and so to one filter, and takes its share of the tiles of the whole batch.

namespace halftape::kernels {
namespace {

constexpr Area inputs_under(const Window& window, Area tile) {
  const auto under = [](const WindowAxis& axis, Range run) {
    return spanning(axis.inputs_of(run.begin), axis.inputs_of(run.end - 1));
  };
  return {under(window.y, tile.rows), under(window.x, tile.columns)};
}

constexpr Area outputs_over(const Window& window, Area tile) {
  const auto over = [](const WindowAxis& axis, Range run) {
    return spanning(axis.outputs_of(run.begin), axis.outputs_of(run.end - 1));
  };
  return {over(window.y, tile.rows), over(window.x, tile.columns)};
}

__device__ bool is_inside(const WindowAxis& axis, int input) { return input >= 0 && input < axis.inputs; }

__device__ float output_pixel(const Window& window, const float* filter, const Patch& images, int row,
                              int column) {
  float sum = 0;
  for (int i = 0, y = window.y.start(row); i < window.y.kernel; ++i, y += window.y.dilation) {
    if (!is_inside(window.y, y)) continue;
    for (int j = 0, x = window.x.start(column); j < window.x.kernel; ++j, x += window.x.dilation) {
      if (is_inside(window.x, x)) sum += filter[i * window.x.kernel + j] * images(y, x);
    }
  }
  return sum;
}

__device__ float input_pixel(const Window& window, const float* filter, const Patch& out, int row,
                             int column) {
  const Range ys = window.y.outputs_of(row);
  const Range xs = window.x.outputs_of(column);
  float sum = 0;
  for (int y = ys.begin; y < ys.end; ++y) {
    const int i = window.y.tap_at(y, row);
    if (i < 0) continue;
    for (int x = xs.begin; x < xs.end; ++x) {
      if (const int j = window.x.tap_at(x, column); j >= 0)
        sum += filter[i * window.x.kernel + j] * out(y, x);
    }
  }
  return sum;
}

/// Shared memory holds the patch, and then the filter.
template <bool Forward>
__global__ void depthwise_planes(const ConvSpec spec, const PlaneTiles tiles, std::int64_t shares) {
  const Window& window = spec.window;
  auto* shared = static_cast<float*>(ptx::dynamic_shared());
  float* filter = shared + tiles.patch_size;
  const auto taps = static_cast<int>(window.taps());
  for (std::int64_t task = block_index(); task < shares * spec.groups; task += block_count()) {
    const std::int64_t channel = task % spec.groups;
    __syncthreads();  // Slower threads may still be reading the last filter.
    for (int i = thread_in_block(); i < taps; i += block_size())
      filter[i] = load_one<float>(spec.filters, channel * taps + i);
    if (thread_in_block() == 0) filter[taps] = spec.bias ? load_one<float>(spec.bias, channel) : 0;
    for (std::int64_t unit = task / spec.groups; unit < spec.batch * tiles.count(); unit += shares) {
      const std::int64_t plane = unit / tiles.count() * spec.groups + channel;
      const Area tile = tiles.at(static_cast<int>(unit % tiles.count()));
      const Buffer images = spec.images + plane * window.inputs();
      const Buffer out = spec.out + plane * window.outputs();
      const Patch patch(Forward ? images : out, Forward ? window.x.inputs : window.x.outputs,
                        Forward ? inputs_under(window, tile) : outputs_over(window, tile), shared,
                        tiles.patch_size);
      for (int i = thread_in_block(); i < tile.size(); i += block_size()) {
        const int row = tile.row_of(i);
        const int column = tile.column_of(i);
        const float sum = Forward ? output_pixel(window, filter, patch, row, column)
                                  : input_pixel(window, filter, patch, row, column);
        store_one(sum + filter[taps], Forward ? out : images, row * tiles.width + column);
      }
    }
  }
}

/// Shared memory holds the patch, the tile of `out`, and the filter's sums. One warp owns each tap's sum.
__global__ void depthwise_filters(const ConvSpec spec, const PlaneTiles tiles) {
  const Window& window = spec.window;
  auto* shared = static_cast<float*>(ptx::dynamic_shared());
  const int tile_size = tiles.rows * tiles.columns;
  float* sums = shared + tiles.patch_size + tile_size;
  const auto taps = static_cast<int>(window.taps());
  const int warps = block_size() / warp_size;
  for (std::int64_t task = block_index(); task < spec.pieces * spec.groups; task += block_count()) {
    for (int tap = thread_in_block(); tap < taps; tap += block_size()) sums[tap] = 0;
    for (std::int64_t unit = task / spec.groups; unit < spec.batch * tiles.count(); unit += spec.pieces) {
      const std::int64_t plane = unit / tiles.count() * spec.groups + task % spec.groups;
      const Area tile = tiles.at(static_cast<int>(unit % tiles.count()));
      const Patch images(spec.images + plane * window.inputs(), window.x.inputs, inputs_under(window, tile),
                         shared, tiles.patch_size);
      const Patch out(spec.out + plane * window.outputs(), tiles.width, tile, shared + tiles.patch_size,
                      tile_size);
      for (int tap = warp_in_block(); tap < taps; tap += warps) {
        float sum = 0;
        for (int i = lane(); i < tile.size(); i += warp_size) {
          const int y = window.y.start(tile.row_of(i)) + tap / window.x.kernel * window.y.dilation;
          const int x = window.x.start(tile.column_of(i)) + tap % window.x.kernel * window.x.dilation;
          if (is_inside(window.y, y) && is_inside(window.x, x))
            sum += images(y, x) * out(tile.row_of(i), tile.column_of(i));
        }
        sum = warp_reduce(sum, Sum());
        if (lane() == 0) sums[tap] += sum;
      }
    }
    __syncthreads();
    for (int tap = thread_in_block(); tap < taps; tap += block_size())
      spec.filters.as<float>()[task * taps + tap] += sums[tap];
  }
}

}  // namespace

void launch(const Queue& queue, const ConvSpec& spec) {
  const Window& window = spec.window;
  const bool to_images = spec.result == ConvSpec::Result::images;
  const PlaneTiles tiles = to_images ? plane_tiles(window.y.inputs, window.x.inputs,
                                                   [&](Area tile) { return outputs_over(window, tile); })
                                     : plane_tiles(window.y.outputs, window.x.outputs,
                                                   [&](Area tile) { return inputs_under(window, tile); });
  if (spec.result == ConvSpec::Result::filters) {
    return start("a depthwise filter's gradient", depthwise_filters, queue,
                 tiles.grid(spec.pieces * spec.groups, tiles.rows * tiles.columns + window.taps()), spec,
                 tiles);
  }
  // A block has pixels enough that reading its filter costs little.
  const std::int64_t shares =
      ceil_div(spec.batch * tiles.count(), ceil_div(16 * window.taps(), tiles.rows * tiles.columns));
  start("depthwise convolution", to_images ? depthwise_planes<false> : depthwise_planes<true>, queue,
        tiles.grid(shares * spec.groups, window.taps() + 1), spec, tiles, shares);
}

}  // namespace halftape::kernels
