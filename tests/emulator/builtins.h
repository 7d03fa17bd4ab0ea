#pragma once

// What nvcc gives every .cu file. The host compiler gets this one included first.

#include <cuda_runtime.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "emulator/fault.h"
#include "emulator/warp.h"

namespace halftape::emulator {

cudaError_t queue_kernel(const cudaLaunchConfig_t& config, Kernel kernel);

/// The real one passes on its arguments without their types, which nvcc would have registered.
template <class... Parameters>
cudaError_t launch_kernel(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                          std::type_identity_t<Parameters>... arguments) {
  const auto call = [=] { kernel(arguments...); };
  return queue_kernel(*config, {reinterpret_cast<const void*>(kernel), &typeid(*kernel), call});
}

/// A GPU faults on any access that is not aligned to its own size.
template <std::size_t Bytes, class T>
T* aligned(T* address) {
  if (reinterpret_cast<std::uintptr_t>(address) % Bytes != 0) fault("an access at a misaligned address");
  return address;
}

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): the names are not ours to choose

/// `__shared__ std::array<T, N> name` comes to mean this, so that the emulator learns where it is.
namespace in_shared::std {
template <class T, ::std::size_t Size>
class array {
 public:
  array() { add_static_shared_memory(::std::as_writable_bytes(::std::span(elements_))); }

  T& operator[](::std::size_t index) {
    if (index >= Size) fault("an index out of bounds in a __shared__ array");
    return elements_[index];
  }

 private:
  ::std::array<T, Size> elements_;
};
}  // namespace in_shared::std

}  // namespace halftape::emulator

#undef __forceinline__
#undef __grid_constant__
#undef __shared__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __noinline__
#define __shared__ static ::halftape::emulator::in_shared::
#define cudaLaunchKernelEx ::halftape::emulator::launch_kernel
#define HT_CALLER ::halftape::emulator::Site site = ::halftape::emulator::Site::here()

inline void __syncthreads(HT_CALLER) { meet_block(site); }
inline void __syncwarp(unsigned mask = ~0U, HT_CALLER) { exchange(site, mask, 0); }

inline unsigned __ballot_sync(unsigned mask, int vote, HT_CALLER) { return exchange(site, mask, vote).votes; }

template <class T>
T __shfl_sync(unsigned mask, T value, int source_lane, HT_CALLER) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  return std::bit_cast<T, Bits>(exchange(site, mask, std::bit_cast<Bits>(value), source_lane).bits);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_bits, HT_CALLER) {
  return __shfl_sync(mask, value, threadIdx.x ^ lane_bits, site);
}

// No thread is ever interrupted, so plain accesses are atomic.
inline float atomicAdd(float* address, float value) { return std::exchange(*address, *address + value); }
inline int atomicCAS(int* address, int expected, int value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

template <class T>
void __stwb(T* address, T value) {
  *halftape::emulator::aligned<sizeof(T)>(address) = value;
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }

// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
