#pragma once

#include <algorithm>

#include "kernels/launch.cuh"
#include "kernels/pack.cuh"
#include "kernels/ptx.cuh"

// For kernels whose neighbouring results read the same pixels. A block takes a tile of one plane of the
// result, and first copies the part of the source under it to shared memory.

namespace halftape::kernels {

struct Area {
  Range rows;
  Range columns;

  constexpr std::int64_t size() const { return std::int64_t{rows.size()} * columns.size(); }
};

/// Finds the row and column of an element of a tile or a patch. They are small enough for a multiplication
/// in FP32 to be exact, which costs a fraction of an integer division.
class RowsOf {
 public:
  struct Place {
    int row;
    int column;
  };

  __device__ explicit RowsOf(int width) : width_(width), inverse_(1 / static_cast<float>(width)) {}

  __device__ Place operator[](int index) const {
    const auto row = static_cast<int>((static_cast<float>(index) + 0.5f) * inverse_);
    return {row, index - row * width_};
  }

 private:
  int width_;
  float inverse_;
};

struct PlaneTiles {
  /// A thread takes at least so many results, to spread what it does once for each tile.
  static constexpr int per_thread = 4;

  int height = 0;
  int width = 0;
  int rows = 0;
  int columns = 0;
  /// The floats of shared memory for a tile's source, or 0 if even one result's source is too large.
  int patch_size = 0;

  constexpr int across() const { return (width + columns - 1) / columns; }
  constexpr int count() const { return (height + rows - 1) / rows * across(); }
  constexpr Area at(int index) const {
    const int row = index / across() * rows;
    const int column = index % across() * columns;
    return {{row, std::min(row + rows, int{height})}, {column, std::min(column + columns, int{width})}};
  }

  Grid grid(std::int64_t blocks, std::size_t more_shared_bytes) const {
    const std::int64_t threads =
        round_up(ceil_div(std::max(rows * columns, patch_size), per_thread), warp_size);
    return {blocks, static_cast<int>(std::min<std::int64_t>(threads, default_block)),
            sizeof(float) * patch_size + more_shared_bytes};
  }
};

/// Tiles as large as shared memory allows, since each reads its border again, but with no side over
/// `longest`. `under(tile)` is a tile's source.
template <class Under>
PlaneTiles plane_tiles(int height, int width, int longest, const Under& under) {
  constexpr int most_floats = 9 << 10;
  const auto even = [longest](int length, int most) {
    return static_cast<int>(ceil_div(length, ceil_div(length, std::min(most, longest))));
  };
  PlaneTiles tiles{height, width};
  for (int side = 64; side > 0; side = side * 3 / 4) {
    tiles.columns = even(width, std::max(side, side * side / height));
    tiles.rows = even(height, side * side / tiles.columns);
    Area largest;
    for (int i = 0; i < tiles.across(); ++i)
      largest.columns.end = std::max(largest.columns.end, under(tiles.at(i)).columns.size());
    for (int i = 0; i < tiles.count(); i += tiles.across())
      largest.rows.end = std::max(largest.rows.end, under(tiles.at(i)).rows.size());
    if (largest.size() > most_floats) continue;
    tiles.patch_size = static_cast<int>(largest.size());
    return tiles;
  }
  return {height, width, even(height, 16), even(width, 16), 0};
}

/// Has the block fill a row-major `patch` with `pixel(row, column)` over an area.
template <class Pixel>
__device__ void stage_area(Area area, float* patch, const Pixel& pixel) {
  const RowsOf places(area.columns.size());
  for (int i = thread_in_block(), size = static_cast<int>(area.size()); i < size; i += block_size())
    patch[i] = pixel(area.rows.begin + places[i].row, area.columns.begin + places[i].column);
}

}  // namespace halftape::kernels
