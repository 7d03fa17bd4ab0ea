#pragma once

#include <array>
#include <limits>

#include "backend/math/functors.h"
#include "kernels/launch.cuh"

// Reductions across a warp or a block. Every thread must take part, and every thread gets the result.

namespace halftape::kernels {

inline constexpr unsigned all_lanes = 0xFFFFFFFF;

struct Sum {
  template <class T>
  __device__ static T identity() {
    return 0;
  }
  template <class T>
  __device__ T operator()(T a, T b) const {
    return fn::Add::apply(a, b);
  }
};

/// NaN wins.
struct Max {
  template <class T>
  __device__ static T identity() {
    return std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::min();
  }
  template <class T>
  __device__ T operator()(T a, T b) const {
    return fn::Maximum::apply(a, b);
  }
};

template <class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = warp_size / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  }
  return value;
}

template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
  __shared__ std::array<T, warp_size> of_warp;
  value = warp_reduce(value, combine);
  if (lane() == 0) of_warp[warp_in_block()] = value;
  __syncthreads();
  value = lane() < block_size() / warp_size ? of_warp[lane()] : Combine::template identity<T>();
  __syncthreads();  // The next call overwrites of_warp.
  return warp_reduce(value, combine);
}

/// A block for each row: whole warps, enough to take a few packs each.
inline Grid block_for_each_row(std::int64_t rows, std::int64_t width) {
  constexpr std::int64_t most_threads = 512;
  return {rows, static_cast<int>(std::min(round_up(ceil_div(width, 16), warp_size), most_threads))};
}

}  // namespace halftape::kernels
