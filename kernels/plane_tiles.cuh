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

  constexpr int size() const { return rows.size() * columns.size(); }
  constexpr int row_of(int index) const { return rows.begin + index / columns.size(); }
  constexpr int column_of(int index) const { return columns.begin + index % columns.size(); }
};

struct PlaneTiles {
  int height = 0;
  int width = 0;
  int rows = 0;
  int columns = 0;
  /// The floats of shared memory for a tile's source. With 0, it is read where it lies.
  int patch_size = 0;

  constexpr int across() const { return static_cast<int>(ceil_div(width, columns)); }
  constexpr int count() const { return static_cast<int>(ceil_div(height, rows)) * across(); }
  constexpr Area at(int index) const {
    const int row = index / across() * rows;
    const int column = index % across() * columns;
    return {{row, std::min(row + rows, int{height})}, {column, std::min(column + columns, int{width})}};
  }

  Grid grid(std::int64_t blocks, std::int64_t more_floats = 0) const {
    return {blocks,
            static_cast<int>(std::min<std::int64_t>(round_up(rows * columns, warp_size), default_block)),
            sizeof(float) * (patch_size + more_floats)};
  }
};

/// Tiles as large as shared memory allows, since each reads its border again. `under(tile)` is a tile's
/// source.
template <class Under>
PlaneTiles plane_tiles(int height, int width, const Under& under) {
  constexpr int most_floats = 10 << 10;
  const auto even = [](int length, int most) {
    return static_cast<int>(ceil_div(length, ceil_div(length, most)));
  };
  PlaneTiles tiles{height, width};
  for (int side = 64; side > 0; side /= 2) {
    tiles.columns = even(width, std::max(side, side * side / height));
    tiles.rows = even(height, side * side / tiles.columns);
    Area largest;
    for (int i = 0; i < tiles.across(); ++i)
      largest.columns.end = std::max(largest.columns.end, under(tiles.at(i)).columns.size());
    for (int i = 0; i < tiles.count(); i += tiles.across())
      largest.rows.end = std::max(largest.rows.end, under(tiles.at(i)).rows.size());
    tiles.patch_size = largest.size();
    if (tiles.patch_size <= most_floats) return tiles;
  }
  // Even one result's source is too large.
  return {height, width, even(height, 16), even(width, 16), 0};
}

/// An area of a plane. Every thread of the block must construct it.
class Patch {
 public:
  __device__ Patch(Buffer plane, int width, Area area, float* shared, int capacity)
      : plane_(plane), width_(width), area_(area), shared_(area.size() <= capacity ? shared : nullptr) {
    __syncthreads();  // Slower threads may still be reading the last patch.
    if (shared_ != nullptr) {
      for (int i = thread_in_block(); i < area.size(); i += block_size())
        shared[i] = load_one<float>(plane, area.row_of(i) * width + area.column_of(i));
    }
    __syncthreads();
  }

  __device__ float operator()(int row, int column) const {
    if (shared_ == nullptr) return load_one<float>(plane_, row * width_ + column);
    return shared_[(row - area_.rows.begin) * area_.columns.size() + column - area_.columns.begin];
  }

 private:
  Buffer plane_;
  int width_;
  Area area_;
  const float* shared_;
};

/// From the first's start to the last's end, or nothing.
constexpr Range spanning(Range first, Range last) { return {first.begin, std::max(first.begin, last.end)}; }

}  // namespace halftape::kernels
