#include <array>

#include "kernels/collective.cuh"
#include "kernels/plane_tiles.cuh"

// A block keeps to one channel, and so to one filter, and takes its share of the tiles of the whole batch.
// A patch holds its padding as zeros, so a tap is a fixed offset in it and needs no test.

namespace halftape::kernels {
namespace {

/// A window over a source whose pixels lie `spread` apart, with zeros between them.
struct SpreadAxis : WindowAxis {
  int spread = 1;

  /// The images' gradient is the reversed filter slid, with no stride, over the spread-out gradient of `out`.
  static SpreadAxis of(const WindowAxis& axis, bool to_images) {
    if (!to_images) return {axis};
    return {{axis.outputs, axis.inputs, axis.kernel, 1, axis.span() - 1 - axis.padding, axis.dilation},
            axis.stride};
  }

  constexpr Range under(Range run) const { return {start(run.begin), start(run.end - 1) + span()}; }
  /// Negative for a zero.
  __device__ int source_at(int place) const {
    const int source = spread == 1 ? place : place % spread == 0 ? place / spread : -1;
    return source < inputs ? source : -1;
  }
};

struct DepthwiseTiles : PlaneTiles {
  SpreadAxis y;
  SpreadAxis x;

  constexpr int taps() const { return y.kernel * x.kernel; }
  /// Every tile's patch has rows this long, so that a tap has one offset.
  constexpr int pitch() const { return x.under({0, columns}).size(); }
  constexpr int offset_of_tap(int tap) const {
    return tap / x.kernel * y.dilation * pitch() + tap % x.kernel * x.dilation;
  }
  constexpr int offset_of(RowsOf::Place result) const {
    return result.row * y.stride * pitch() + result.column * x.stride;
  }

  __device__ void stage(Area tile, Buffer planes, std::int64_t plane, float* patch) const {
    const Buffer source = planes + plane * y.inputs * x.inputs;
    const int left = x.start(tile.columns.begin);
    stage_area({y.under(tile.rows), {left, left + pitch()}}, patch, [&](int place_y, int place_x) {
      const int row = y.source_at(place_y);
      const int column = x.source_at(place_x);
      return row < 0 || column < 0 ? 0.0f : load_one<float>(source, row * x.inputs + column);
    });
  }
};

/// Shared memory holds the patch, the taps' offsets, the filter and the bias.
__global__ void depthwise_planes(const ConvSpec spec, const DepthwiseTiles tiles, std::int64_t shares) {
  constexpr int at_once = PlaneTiles::per_thread;
  const bool reversed = spec.result == ConvSpec::Result::images;
  const int taps = tiles.taps();
  auto* patch = static_cast<float*>(ptx::dynamic_shared());
  auto* offsets = reinterpret_cast<int*>(patch + tiles.patch_size);
  float* filter = patch + tiles.patch_size + taps;
  for (std::int64_t task = block_index(); task < shares * spec.groups; task += block_count()) {
    const std::int64_t channel = task % spec.groups;
    for (int tap = thread_in_block(); tap < taps; tap += block_size()) {
      offsets[tap] = tiles.offset_of_tap(reversed ? taps - 1 - tap : tap);
      filter[tap] = load_one<float>(spec.filters, channel * taps + tap);
    }
    if (thread_in_block() == 0) filter[taps] = spec.bias ? load_one<float>(spec.bias, channel) : 0;
    for (std::int64_t unit = task / spec.groups; unit < spec.batch * tiles.count(); unit += shares) {
      const std::int64_t plane = unit / tiles.count() * spec.groups + channel;
      const Area tile = tiles.at(static_cast<int>(unit % tiles.count()));
      tiles.stage(tile, reversed ? spec.out : spec.images, plane, patch);
      __syncthreads();
      const Buffer result = (reversed ? spec.images : spec.out) +
                            ((plane * tiles.height + tile.rows.begin) * tiles.width + tile.columns.begin);
      const RowsOf places(tile.columns.size());
      const auto size = static_cast<int>(tile.size());
      for (int first = thread_in_block(); first < size; first += at_once * block_size()) {
        const auto place =
            make_pack<at_once>([&](int i) { return places[std::min(first + i * block_size(), size - 1)]; });
        const auto corner = make_pack<at_once>([&](int i) { return patch + tiles.offset_of(place[i]); });
        auto sums = make_pack<at_once>([&](int) { return filter[taps]; });
        for (int tap = 0; tap < taps; ++tap)
          sums = make_pack<at_once>([&](int i) { return sums[i] + filter[tap] * corner[i][offsets[tap]]; });
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          if (first + i * block_size() < size)
            store_one(sums[i], result, place[i].row * tiles.width + place[i].column);
        }
      }
      __syncthreads();  // The next tile or filter overwrites this one.
    }
  }
}

/// Adds a tile's part to the sums of a few taps, which are all that a 3 x 3 filter has.
constexpr int taps_at_once = 9;
__device__ void add_to_taps(const DepthwiseTiles& tiles, Area tile, const float* patch, const float* grad,
                            int first_tap, float* totals) {
  __shared__ std::array<Pack<taps_at_once>, default_block / warp_size> of_warp;
  const int count = std::min(tiles.taps() - first_tap, int{taps_at_once});
  const auto start = make_pack<taps_at_once>(
      [&](int i) { return patch + tiles.offset_of_tap(first_tap + std::min(i, count - 1)); });
  const RowsOf places(tile.columns.size());
  Pack<taps_at_once> sums{};
  for (int pixel = thread_in_block(); pixel < tile.size(); pixel += block_size()) {
    const int corner = tiles.offset_of(places[pixel]);
    sums = make_pack<taps_at_once>([&](int i) { return sums[i] + grad[pixel] * start[i][corner]; });
  }
  sums = make_pack<taps_at_once>([&](int i) { return warp_reduce(sums[i], Sum()); });
  if (lane() == 0) of_warp[warp_in_block()] = sums;
  __syncthreads();
  if (thread_in_block() < count) {
    float sum = 0;
    for (int warp = 0; warp < block_size() / warp_size; ++warp) sum += of_warp[warp][thread_in_block()];
    totals[first_tap + thread_in_block()] += sum;
  }
  __syncthreads();  // The next call overwrites of_warp, and the next tile the patch.
}

/// Shared memory holds the patch, the tile of `out`, and the filter's sums.
__global__ void depthwise_filters(const ConvSpec spec, const DepthwiseTiles tiles) {
  const int taps = tiles.taps();
  auto* patch = static_cast<float*>(ptx::dynamic_shared());
  float* grad = patch + tiles.patch_size;
  float* totals = grad + tiles.rows * tiles.columns;
  for (std::int64_t task = block_index(); task < spec.pieces * spec.groups; task += block_count()) {
    for (int tap = thread_in_block(); tap < taps; tap += block_size()) totals[tap] = 0;
    for (std::int64_t unit = task / spec.groups; unit < spec.batch * tiles.count(); unit += spec.pieces) {
      const std::int64_t plane = unit / tiles.count() * spec.groups + task % spec.groups;
      const Area tile = tiles.at(static_cast<int>(unit % tiles.count()));
      const Buffer out = spec.out + plane * tiles.height * tiles.width;
      tiles.stage(tile, spec.images, plane, patch);
      stage_area(tile, grad,
                 [&](int row, int column) { return load_one<float>(out, row * tiles.width + column); });
      __syncthreads();
      for (int tap = 0; tap < taps; tap += taps_at_once) add_to_taps(tiles, tile, patch, grad, tap, totals);
    }
    for (int tap = thread_in_block(); tap < taps; tap += block_size())
      spec.filters.as<float>()[task * taps + tap] += totals[tap];
  }
}

}  // namespace

void launch(const Queue& queue, const ConvSpec& spec) {
  constexpr int longest_side = 4096;
  const bool to_images = spec.result == ConvSpec::Result::images;
  const SpreadAxis y = SpreadAxis::of(spec.window.y, to_images);
  const SpreadAxis x = SpreadAxis::of(spec.window.x, to_images);
  const auto under = [&](Area tile) { return Area{y.under(tile.rows), x.under(tile.columns)}; };
  const DepthwiseTiles tiles{plane_tiles(y.outputs, x.outputs, longest_side, under), y, x};
  const int tile_size = tiles.rows * tiles.columns;
  if (spec.result == ConvSpec::Result::filters) {
    return start("a depthwise filter's gradient", depthwise_filters, queue,
                 tiles.grid(spec.pieces * spec.groups, sizeof(float) * (tile_size + tiles.taps())), spec,
                 tiles);
  }
  // A block has pixels enough that reading its filter costs little.
  const std::int64_t shares =
      ceil_div(spec.batch * tiles.count(), ceil_div(16 * spec.window.taps(), tile_size));
  start("depthwise convolution", depthwise_planes, queue,
        tiles.grid(shares * spec.groups, sizeof(float) * (2 * tiles.taps() + 1)), spec, tiles, shares);
}

}  // namespace halftape::kernels
