#include "kernels/plane_tiles.cuh"

namespace halftape::kernels {
namespace {

HT_HOST_DEVICE Area resampled_area(const ResampleSpec& spec, Area tile) {
  return {
      spanning(spec.y.sources_of<float>(tile.rows.begin), spec.y.sources_of<float>(tile.rows.end - 1)),
      spanning(spec.x.sources_of<float>(tile.columns.begin), spec.x.sources_of<float>(tile.columns.end - 1))};
}

/// Each thread gathers its results, for the gradient too, so there are no atomics.
__global__ void resample_planes(const ResampleSpec spec, const PlaneTiles tiles) {
  auto* shared = static_cast<float*>(ptx::dynamic_shared());
  for (std::int64_t task = block_index(); task < spec.planes * tiles.count(); task += block_count()) {
    const std::int64_t plane = task / tiles.count();
    const Area tile = tiles.at(static_cast<int>(task % tiles.count()));
    const Patch patch(spec.source + plane * spec.y.sources() * spec.x.sources(), spec.x.sources(),
                      resampled_area(spec, tile), shared, tiles.patch_size);
    for (int i = thread_in_block(); i < tile.size(); i += block_size()) {
      const int row = tile.row_of(i);
      const int column = tile.column_of(i);
      const Range ys = spec.y.sources_of<float>(row);
      const Range xs = spec.x.sources_of<float>(column);
      float sum = 0;
      for (int x = xs.begin; x < xs.end; ++x) {
        float mixed = 0;
        for (int y = ys.begin; y < ys.end; ++y) mixed += spec.y.weight<float>(row, y) * patch(y, x);
        sum += spec.x.weight<float>(column, x) * mixed;
      }
      store_one(sum, spec.result, (plane * tiles.height + row) * tiles.width + column);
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
  const PlaneTiles tiles = plane_tiles(spec.y.results(), spec.x.results(), [&](Area tile) {
    return skips_pixels(spec) ? Area() : resampled_area(spec, tile);
  });
  start("resampling", resample_planes, queue, tiles.grid(spec.planes * tiles.count()), spec, tiles);
}

}  // namespace halftape::kernels
