#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cstdint>
#include <type_traits>

#include "emulator/builtins.h"

// Found before the real kernels/ptx.cuh, which says what each of these does.

namespace halftape::kernels::ptx {

using Pair = std::uint32_t;

inline constexpr bool has_ampere = true;

float exp2(float x);
void* dynamic_shared();

template <int Bytes>
void copy_async(void* shared, const void* global, bool wanted);
void wait_for_copies();

template <bool Transposed>
std::array<Pair, 4> load_matrices(const void* row, HT_CALLER);

template <class Half>
void multiply_add(float* sums, const std::array<Pair, 4>& a, Pair b0, Pair b1, HT_CALLER);

template <class Half>
Pair make_pair(float first, float second);

}  // namespace halftape::kernels::ptx
