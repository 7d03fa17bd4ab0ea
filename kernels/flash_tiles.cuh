#pragma once

#include "kernels/collective.cuh"
#include "kernels/pack.cuh"
#include "kernels/ptx.cuh"

// The pieces of attention on tensor cores. A block owns some rows, 16 or 32 to a warp, and streams other rows
// past them through two stages of shared memory: one fills while the other is multiplied.

namespace halftape::kernels::flash {

inline constexpr int warps = 4;
inline constexpr int threads = warps * warp_size;
/// For each multiprocessor. Unless told, ptxas may spill to fit a third.
inline constexpr int resident_blocks = 2;
/// The half-precision values in 16 bytes.
inline constexpr int chunk = 8;

/// A warp's [Rows, Columns] matrix of FP32, spread over its lanes as tensor cores want it. Of each 16 x 8
/// tile a lane holds two neighbours in one row, and the two that are 8 rows below.
template <int Rows, int Columns>
struct Fragment {
  static constexpr int size = Rows * Columns / warp_size;
  /// A lane has values in this many rows, and shares each with the three other lanes of its quad.
  static constexpr int lane_rows = Rows / 8;
  static constexpr int tiles_across = Columns / 8;

  Pack<size> values{};

  __device__ static constexpr int lane_row(int i) { return i / 4 / tiles_across * 2 + i % 4 / 2; }
  /// From the lane's first value to its value `i`.
  __device__ static constexpr int down(int i) { return 8 * lane_row(i); }
  __device__ static constexpr int across(int i) { return i / 4 % tiles_across * 8 + i % 2; }
  __device__ static int row(int i) { return lane() / 4 + down(i); }
  __device__ static int column(int i) { return lane() % 4 * 2 + across(i); }

  __device__ float* tile(int y, int x) { return &values[4 * (y * tiles_across + x)]; }

  /// Calls `body(value, i)` for each of this lane's values.
  template <class Body>
  __device__ __forceinline__ void each(const Body& body) {
#pragma unroll
    for (int i = 0; i < size; ++i) body(values[i], i);
  }
};

template <class Combine>
__device__ __forceinline__ float quad_reduce(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(all_lanes, value, 1));
  return combine(value, __shfl_xor_sync(all_lanes, value, 2));
}

/// Rows in shared memory, with zeros after a head that is shorter than `Size`. Each row has its chunks in an
/// order of its own, so that the same chunk of eight rows lies in different banks with no padding.
template <class Half, int Rows, int Size>
struct alignas(16) Tile {
  static constexpr int chunks = Size / chunk;
  std::array<std::array<Half, Size>, Rows> rows;

  /// Starts copying from `first`. Rows from `end` on become zeros.
  __device__ __forceinline__ void fill(const Matrix& source, int first, int end, std::int64_t head_size) {
    const int column = thread_in_block() % chunks * chunk;
    const int top = thread_in_block() / chunks;
    const int rows_left = column < static_cast<int>(head_size) ? end - first - top : 0;
    const Half* from = source.buffer.as<Half>() + (first + top) * source.row_stride + column;
#pragma unroll
    for (int row = 0; row < Rows; row += threads / chunks, from += threads / chunks * source.row_stride) {
      const bool inside = row < rows_left;
      ptx::copy_async<16>(&rows[top + row][column ^ shuffle(top)], inside ? from : source.buffer.data,
                          inside);
    }
  }

  /// Writes this warp's rows of `out`, by way of its rows here, so that stores are 16 bytes wide.
  __device__ __forceinline__ void write(const Fragment<Rows / warps, Size>& sums, const Matrix& out,
                                        int first, int end, std::int64_t head_size) {
    const int top = warp_in_block() * Rows / warps;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < sums.size; i += 2) {
      *reinterpret_cast<ptx::Pair*>(&rows[top + sums.row(i)][sums.column(i) ^ shuffle(sums.row(0))]) =
          ptx::make_pair<Half>(sums.values[i], sums.values[i + 1]);
    }
    __syncwarp();
    const int column = lane() % chunks * chunk;
#pragma unroll
    for (int step = 0; step < Rows / warps; step += warp_size / chunks) {
      const int row = top + step + lane() / chunks;
      if (first + row >= end || column >= static_cast<int>(head_size)) continue;
      __stwb(reinterpret_cast<uint4*>(out.buffer.as<Half>() + (first + row) * out.row_stride + column),
             *reinterpret_cast<const uint4*>(&rows[row][column ^ shuffle(step + lane() / chunks)]));
    }
  }

  /// A 16 x 16 square as four 8 x 8 matrices: down the left side, then down the right.
  template <bool Transposed>
  __device__ __forceinline__ std::array<ptx::Pair, 4> square(int row, int column) const {
    const int lane_column = lane() / 16 * chunk ^ shuffle(lane());
    return ptx::load_matrices<Transposed>(
        &rows[row + lane() % 16][column / 64 * 64 + (column % 64 ^ lane_column)]);
  }

  /// What a row's columns are XORed with. It repeats every 8 rows. The banks span 8 chunks, so two short
  /// rows.
  __device__ static int shuffle(int row) { return (chunks == 4 ? row % 8 / 2 : row % 8) * chunk; }
};

/// This warp's owned rows, each dotted with every streamed row.
template <class Half, int Owned, int Streamed, int Size>
__device__ __forceinline__ auto dots(const Tile<Half, Owned, Size>& owned,
                                     const Tile<Half, Streamed, Size>& streamed) {
  constexpr int rows = Owned / warps;
  Fragment<rows, Streamed> sums;
#pragma unroll
  for (int k = 0; k < Size; k += 16) {
    const auto a = make_pack<rows / 16>(
        [&](int down) { return owned.template square<false>(warp_in_block() * rows + 16 * down, k); });
#pragma unroll
    for (int across = 0; across < Streamed / 8; across += 2) {
      const auto b = streamed.template square<false>(8 * across, k);
#pragma unroll
      for (int down = 0; down < rows / 16; ++down) {
        ptx::multiply_add<Half>(sums.tile(down, across), a[down], b[0], b[2]);
        ptx::multiply_add<Half>(sums.tile(down, across + 1), a[down], b[1], b[3]);
      }
    }
  }
  return sums;
}

/// sums += weights times the streamed rows. Two tiles of a result are laid out just as one left operand is,
/// so the weights are rounded and never leave their registers.
template <class Half, int Rows, int Streamed, int Size>
__device__ __forceinline__ void add_weighted(Fragment<Rows, Size>& sums, Fragment<Rows, Streamed>& weights,
                                             const Tile<Half, Streamed, Size>& streamed) {
#pragma unroll
  for (int k = 0; k < Streamed; k += 16) {
    const auto a = make_pack<Rows / 16>([&](int down) {
      const float* square = weights.tile(down, k / 8);
      return make_pack<4>([&](int i) { return ptx::make_pair<Half>(square[2 * i], square[2 * i + 1]); });
    });
#pragma unroll
    for (int across = 0; across < Size / 8; across += 2) {
      const auto b = streamed.template square<true>(k, 8 * across);
#pragma unroll
      for (int down = 0; down < Rows / 16; ++down) {
        ptx::multiply_add<Half>(sums.tile(down, across), a[down], b[0], b[1]);
        ptx::multiply_add<Half>(sums.tile(down, across + 1), a[down], b[2], b[3]);
      }
    }
  }
}

/// Calls `use(stage, first)` for each run of `Step` rows from `begin` to `end`, and at least once, while
/// `fill(stage, first)` fetches the next run into the other stage. Earlier copies land before the first call.
template <int Step, class Stage, class Fill, class Use>
__device__ __forceinline__ void stream(std::array<Stage, 2>& stages, int begin, int end, const Fill& fill,
                                       const Use& use) {
  fill(stages[0], begin);
  for (int first = begin, turn = 0;; first += Step, turn ^= 1) {
    ptx::wait_for_copies();
    __syncthreads();  // This stage is full, and every warp has finished with the other.
    if (first + Step < end) fill(stages[turn ^ 1], first + Step);
    use(stages[turn], first);
    if (first + Step >= end) return;
  }
}

}  // namespace halftape::kernels::flash
