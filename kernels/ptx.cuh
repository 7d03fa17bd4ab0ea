#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cstdint>
#include <type_traits>

// All that only nvcc can compile: the inline PTX, and dynamic shared memory. The emulator in tests/emulator
// has its own version of this file.

namespace halftape::kernels::ptx {

/// Two half-precision values, the first in the low bits.
using Pair = std::uint32_t;

/// Before compute capability 8.0, tensor cores take only FP16, and a copy to shared memory is a plain one.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
inline constexpr bool has_ampere = false;
#else
inline constexpr bool has_ampere = true;
#endif

/// 2^x to 2 units in the last place, in one instruction. It is 0 below 2^-126.
__device__ __forceinline__ float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The `Grid::shared_bytes` of this block.
__device__ inline void* dynamic_shared() {
  extern __shared__ float4 memory[];  // NOLINT(modernize-avoid-c-arrays)
  return memory;
}

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts a copy of 4, 8 or 16 bytes from global to shared memory. Unless `wanted`, it writes zeros.
template <int Bytes>
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool wanted) {
  const int read = wanted ? Bytes : 0;
  if constexpr (!has_ampere) {
    using Bits = std::conditional_t<Bytes == 16, uint4, std::conditional_t<Bytes == 8, uint2, std::uint32_t>>;
    *static_cast<Bits*>(shared) = read > 0 ? __ldg(static_cast<const Bits*>(global)) : Bits{};
  } else if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global),
                 "r"(read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(shared)), "l"(global),
                 "n"(Bytes), "r"(read)
                 : "memory");
  }
}

/// For this thread's copies. Other threads see them after a barrier.
__device__ __forceinline__ void wait_for_copies() {
  if constexpr (has_ampere) asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Loads four 8 x 8 matrices, whose rows the lanes point to in turn. Lane l gets columns 2 (l % 4) and the
/// next of row l / 4, from each matrix or from its transpose.
template <bool Transposed>
__device__ __forceinline__ std::array<Pair, 4> load_matrices(const void* row) {
  std::array<Pair, 4> out;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
  return out;
}

/// sums [16, 8] += a [16, 8] b [8, 8] in FP16, which is as deep as compute capability 7.5 goes.
__device__ __forceinline__ void multiply_add_half_depth(float* sums, Pair a0, Pair a1, Pair b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(b));
}

/// sums [16, 8] += a [16, 16] b [16, 8] on a tensor core, each spread over the warp.
template <class Half>
__device__ __forceinline__ void multiply_add(float* sums, const std::array<Pair, 4>& a, Pair b0, Pair b1) {
#define HT_MMA(type)                                                        \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "        \
               "{%0, %1, %2, %3};"                                          \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (!has_ampere) {
    multiply_add_half_depth(sums, a[0], a[1], b0);
    multiply_add_half_depth(sums, a[2], a[3], b1);
  } else if constexpr (std::is_same_v<Half, __half>) {
    HT_MMA("f16");
  } else {
    HT_MMA("bf16");
  }
#undef HT_MMA
}

/// Rounds to nearest even.
template <class Half>
__device__ __forceinline__ Pair make_pair(float first, float second) {
  Pair pair;
  if constexpr (!has_ampere)
    pair = Pair{__half_as_ushort(__float2half_rn(first))} | Pair{__half_as_ushort(__float2half_rn(second))}
                                                                << 16;
  else if constexpr (std::is_same_v<Half, __half>)
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  else
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

}  // namespace halftape::kernels::ptx
