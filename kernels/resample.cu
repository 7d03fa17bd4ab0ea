#include <array>

#include "kernels/plane_tiles.cuh"

namespace halftape::kernels {
namespace {

HT_HOST_DEVICE Area resampled_area(const ResampleSpec& spec, Area tile) {
  const auto under = [](const ResampleAxis& axis, Range run) {
    return Range{axis.sources_of<float>(run.begin).begin, axis.sources_of<float>(run.end - 1).end};
  };
  return {under(spec.y, tile.rows), under(spec.x, tile.columns)};
}

/// What a row or a column of the result is mixed from, worked out once for a whole tile.
struct Mixture {
  static constexpr int known = 5;  // With the range an odd number of words, so lanes read different banks.

  Range sources;
  std::array<float, known> weights;

  __device__ void set(const ResampleAxis& axis, int result) {
    sources = axis.sources_of<float>(result);
#pragma unroll 1
    for (int i = 0; i < known && i < sources.size(); ++i)
      weights[i] = axis.weight<float>(result, sources.begin + i);
  }

  /// The weighted sum of `value(source)`.
  template <class Value>
  __device__ float mix(const ResampleAxis& axis, int result, const Value& value) const {
    const Range run = sources;
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < run.size() && i < known; ++i) sum += weights[i] * value(run.begin + i);
    const bool even = axis.kind == ResampleAxis::Kind::mean && !axis.transposed;
#pragma unroll 1
    for (int source = run.begin + known; source < run.end; ++source)
      sum += (even ? weights[0] : axis.weight<float>(result, source)) * value(source);
    return sum;
  }
};

/// Each thread gathers its results, for the gradient too, so there are no atomics. Shared memory holds the
/// patch, and then the mixtures of the tile's rows and columns.
template <bool Staged>
__global__ void resample_planes(const ResampleSpec spec, const PlaneTiles tiles) {
  auto* patch = static_cast<float*>(ptx::dynamic_shared());
  auto* by_row = reinterpret_cast<Mixture*>(patch + tiles.patch_size);
  Mixture* by_column = by_row + tiles.rows;
  const int width = spec.x.sources();
  for (std::int64_t task = block_index(); task < spec.planes * tiles.count(); task += block_count()) {
    const std::int64_t plane = task / tiles.count();
    const Area tile = tiles.at(static_cast<int>(task % tiles.count()));
    __syncthreads();  // Slower threads may still be on the last tile.
    for (int i = thread_in_block(); i < tile.rows.size(); i += block_size())
      by_row[i].set(spec.y, tile.rows.begin + i);
    for (int i = thread_in_block(); i < tile.columns.size(); i += block_size())
      by_column[i].set(spec.x, tile.columns.begin + i);
    __syncthreads();

    const Buffer source = spec.source + plane * spec.y.sources() * width;
    const auto read = [&](int y, int x) { return load_one<float>(source, y * width + x); };
    const Area area{{by_row[0].sources.begin, by_row[tile.rows.size() - 1].sources.end},
                    {by_column[0].sources.begin, by_column[tile.columns.size() - 1].sources.end}};
    if constexpr (Staged) {
      stage_area(area, patch, read);
      __syncthreads();
    }
    const auto pixel = [&](int y, int x) {
      return Staged ? patch[(y - area.rows.begin) * area.columns.size() + x - area.columns.begin]
                    : read(y, x);
    };

    const Buffer result = spec.result + plane * tiles.height * tiles.width;
    const RowsOf places(tile.columns.size());
    for (int i = thread_in_block(); i < tile.size(); i += block_size()) {
      const RowsOf::Place place = places[i];
      const int row = tile.rows.begin + place.row;
      const int column = tile.columns.begin + place.column;
      const float sum = by_row[place.row].mix(spec.y, row, [&](int y) {
        return by_column[place.column].mix(spec.x, column, [&](int x) { return pixel(y, x); });
      });
      store_one(sum, result, row * tiles.width + column);
    }
  }
}

/// Whether a plane's results read fewer pixels, repeats included, than it has.
bool skips_pixels(const ResampleSpec& spec) {
  const std::int64_t taps = spec.x.kind == ResampleAxis::Kind::nearest ? 1 : 4;
  return !spec.x.transposed && spec.x.kind != ResampleAxis::Kind::mean &&
         taps * spec.y.outputs * spec.x.outputs < spec.y.inputs * spec.x.inputs;
}

}  // namespace

void launch(const Queue& queue, const ResampleSpec& spec) {
  constexpr int longest_side = 256;
  const PlaneTiles tiles = plane_tiles(spec.y.results(), spec.x.results(), longest_side, [&](Area tile) {
    return skips_pixels(spec) ? Area() : resampled_area(spec, tile);
  });
  start("resampling", tiles.patch_size > 0 ? resample_planes<true> : resample_planes<false>, queue,
        tiles.grid(spec.planes * tiles.count(), sizeof(Mixture) * (tiles.rows + tiles.columns)), spec, tiles);
}

}  // namespace halftape::kernels
