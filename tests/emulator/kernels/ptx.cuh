#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cfloat>

#include "emulator/builtins.h"
#include "emulator/guarded_memory.h"

// Found before the real kernels/ptx.cuh, which says what each of these does.

namespace halftape::kernels::ptx {

using Pair = std::uint32_t;

inline constexpr bool has_ampere = true;

inline float exp2(float x) { return x < FLT_MIN_EXP - 1 ? 0 : std::exp2(x); }

inline void* dynamic_shared() { return emulator::dynamic_shared_memory().data(); }

/// The target holds junk from now until the wait.
template <int Bytes>
void copy_async(void* shared, const void* global, bool wanted) {
  const std::span target(static_cast<std::byte*>(emulator::aligned<Bytes>(shared)), Bytes);
  const std::span source(static_cast<const std::byte*>(emulator::aligned<Bytes>(global)), wanted ? Bytes : 0);
  emulator::fill_with_junk(target);
  emulator::pending_copies().push_back({target, source});
}

inline void wait_for_copies() {
  for (const auto& [target, source] : emulator::pending_copies())
    std::fill(std::copy(source.begin(), source.end(), target.begin()), target.end(), std::byte{0});
  emulator::pending_copies().clear();
}

template <bool Transposed>
std::array<Pair, 4> load_matrices(const void* row, HT_CALLER) {
  const auto* values = static_cast<const std::array<std::uint16_t, 8>*>(emulator::aligned<16>(row));
  return emulator::load_matrices(site, *values, Transposed);
}

template <class Half>
void multiply_add(float* sums, const std::array<Pair, 4>& a, Pair b0, Pair b1, HT_CALLER) {
  emulator::multiply_add(site, sums, {a[0], a[1], a[2], a[3], b0, b1}, std::is_same_v<Half, __nv_bfloat16>);
}

template <class Half>
Pair make_pair(float first, float second) {
  return std::bit_cast<Pair>(std::array{Half(first), Half(second)});
}

}  // namespace halftape::kernels::ptx
