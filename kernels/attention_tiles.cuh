#pragma once

#include "kernels/collective.cuh"
#include "kernels/pack.cuh"

// A block of the attention kernels owns 16 rows, four to a warp, and streams other rows through shared
// memory 32 at a time. For dot products a lane stands for a streamed row; for weighted sums, for a column.

namespace halftape::kernels::tiles {

inline constexpr int warps = 4;
inline constexpr int rows_per_warp = 4;
inline constexpr int owned_rows = warps * rows_per_warp;
inline constexpr int streamed_rows = warp_size;

using PerRow = Pack<rows_per_warp>;

/// Rows of FP32 in shared memory, zero-padded to `Slices` columns for each lane.
template <int Slices, int Rows>
struct Tile {
  /// An odd number of packs, so that lanes reading down a column hit different banks.
  static constexpr int packs_per_row = Slices * warp_size / 4 + 1;
  std::array<Vector<float, 4>, Rows * packs_per_row> packs;

  __device__ Pack<4> pack(int row, int index) const {
    const Vector<float, 4> vector = packs[row * packs_per_row + index];
    return vector.elements;
  }

  __device__ float at(int row, int column) const {
    return packs[row * packs_per_row + column / 4].elements[column % 4];
  }

  __device__ void fill(const Matrix& source, std::int64_t first_row, std::int64_t rows,
                       std::int64_t columns) {
    for (int i = thread_in_block(); i < Rows * (packs_per_row - 1); i += warps * warp_size) {
      const int row = i / (packs_per_row - 1);
      const int index = i % (packs_per_row - 1);
      const bool inside = first_row + row < rows && 4 * index < columns;
      packs[row * packs_per_row + index] = {
          inside
              ? load<4>(source.buffer, (first_row + row) * source.row_stride + 4 * index, columns - 4 * index)
              : Pack<4>{}};
    }
  }
};

template <int Slices>
using Owned = Tile<Slices, owned_rows>;
template <int Slices>
using Streamed = Tile<Slices, streamed_rows>;

__device__ inline int owned_row(int r) { return warp_in_block() * rows_per_warp + r; }

/// This warp's rows, each dotted with this lane's streamed row.
template <int Slices>
__device__ __forceinline__ PerRow dots(const Owned<Slices>& owned, const Streamed<Slices>& streamed,
                                       std::int64_t columns) {
  PerRow sums{};
  for (int index = 0; 4 * index < columns; ++index) {
    const Pack<4> b = streamed.pack(lane(), index);
    sums = make_pack<rows_per_warp>([&](int r) {
      const Pack<4> a = owned.pack(owned_row(r), index);
      return sums[r] + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
    });
  }
  return sums;
}

/// This warp's rows of an output, in registers.
template <int Slices>
struct Sums {
  std::array<Pack<Slices>, rows_per_warp> rows{};

  /// Adds the streamed rows, each weighted by what its lane holds.
  __device__ __forceinline__ void add(const PerRow& weights, const Streamed<Slices>& streamed) {
#pragma unroll 4
    for (int source = 0; source < streamed_rows; ++source) {
      const auto values =
          make_pack<Slices>([&](int slice) { return streamed.at(source, slice * warp_size + lane()); });
#pragma unroll
      for (int r = 0; r < rows_per_warp; ++r) {
        const float weight = __shfl_sync(all_lanes, weights[r], source);
        rows[r] = make_pack<Slices>([&](int slice) { return rows[r][slice] + weight * values[slice]; });
      }
    }
  }

  __device__ __forceinline__ void scale(int r, float factor) {
    rows[r] = make_pack<Slices>([&](int slice) { return rows[r][slice] * factor; });
  }

  __device__ __forceinline__ void write(const Matrix& out, std::int64_t first_row, std::int64_t row_count,
                                        std::int64_t columns) const {
#pragma unroll
    for (int r = 0; r < rows_per_warp; ++r) {
      const std::int64_t row = first_row + owned_row(r);
#pragma unroll
      for (int slice = 0; slice < Slices; ++slice) {
        const int column = slice * warp_size + lane();
        if (row < row_count && column < columns)
          store_one(rows[r][slice], out.buffer, row * out.row_stride + column);
      }
    }
  }
};

}  // namespace halftape::kernels::tiles
