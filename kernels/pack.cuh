#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "array/buffer.h"
#include "backend/math/scalar.h"

// Kernels load a pack of elements into their compute type, work on that, and store it. The storage type is a
// run-time switch that a whole grid takes the same way, so one kernel serves every mix of types.

namespace halftape::kernels {

/// Width is 4 when a kernel touches FP32 and 8 when it touches only half types: 128 bits of the widest.
template <int Width, class T = float>
using Pack = std::array<T, Width>;

template <class Element, int Width>
struct alignas(sizeof(Element) * Width < 16 ? sizeof(Element) * Width : 16) Vector {
  std::array<Element, Width> elements;
};

template <class To, class From>
__device__ __forceinline__ To convert(From value) {
  if constexpr (std::is_same_v<From, __half>)
    return __half2float(value);
  else if constexpr (std::is_same_v<From, __nv_bfloat16>)
    return __bfloat162float(value);
  else if constexpr (std::is_same_v<To, __half>)
    return __float2half_rn(value);
  else if constexpr (std::is_same_v<To, __nv_bfloat16>)
    return __float2bfloat16_rn(value);
  else
    return static_cast<To>(value);
}

template <class T>
__device__ __forceinline__ T load_one(Buffer source, std::int64_t at) {
  if constexpr (std::is_floating_point_v<T>) {
    if (source.dtype == DType::f32) return source.as<float>()[at];
    if (source.dtype == DType::bf16) return convert<T>(source.as<__nv_bfloat16>()[at]);
    if (source.dtype == DType::f16) return convert<T>(source.as<__half>()[at]);
  }
  if (source.dtype == DType::i64) return convert<T>(source.as<std::int64_t>()[at]);
  if (source.dtype == DType::i32) return convert<T>(source.as<std::int32_t>()[at]);
  const std::uint8_t byte = source.as<std::uint8_t>()[at];
  return source.dtype == DType::boolean && byte != 0 ? 1 : byte;
}

template <class T>
__device__ __forceinline__ void store_one(T value, Buffer out, std::int64_t at) {
  const auto real = static_cast<float>(value);
  if (out.dtype == DType::f32)
    out.as<float>()[at] = real;
  else if (out.dtype == DType::bf16)
    out.as<__nv_bfloat16>()[at] = convert<__nv_bfloat16>(real);
  else if (out.dtype == DType::f16)
    out.as<__half>()[at] = convert<__half>(real);
  else if (out.dtype == DType::boolean)
    out.as<bool>()[at] = value != 0;
  else if (out.dtype == DType::i64)
    out.as<std::int64_t>()[at] = math::to_integer(value);
  else if (out.dtype == DType::i32)
    out.as<std::int32_t>()[at] = static_cast<std::int32_t>(math::to_integer(value));
  else
    out.as<std::uint8_t>()[at] = static_cast<std::uint8_t>(math::to_integer(value));
}

/// Calls `body` with the pack at `at` as one aligned vector, if it is one.
template <int Width, class Body>
__device__ __forceinline__ bool with_vector(Buffer buffer, std::int64_t at, const Body& body) {
  const auto attempt = [&]<class Element>(Element* first) {
    if (reinterpret_cast<std::uintptr_t>(first) % alignof(Vector<Element, Width>) != 0) return false;
    body(reinterpret_cast<Vector<Element, Width>*>(first), Element{});
    return true;
  };
  if (buffer.dtype == DType::f32) return attempt(buffer.as<float>() + at);
  if (buffer.dtype == DType::bf16) return attempt(buffer.as<__nv_bfloat16>() + at);
  return buffer.dtype == DType::f16 && attempt(buffer.as<__half>() + at);
}

/// Reads up to `count` elements from `at`; the rest of the pack is `padding`. A tail, a stride, an unaligned
/// address or an integer type goes element by element.
template <int Width, class T = float>
__device__ __forceinline__ Pack<Width, T> load(Buffer source, std::int64_t at, std::int64_t count,
                                               std::type_identity_t<T> padding = 0, std::int64_t stride = 1) {
  Pack<Width, T> pack;
  if constexpr (std::is_floating_point_v<T>) {
    const auto read = [&](const auto* address, auto) {
      const auto vector = *address;
#pragma unroll
      for (int i = 0; i < Width; ++i) pack[i] = convert<T>(vector.elements[i]);
    };
    if (count >= Width && stride == 1 && with_vector<Width>(source, at, read)) return pack;
  }
  // Shifting keeps the pack in registers without unrolling this rare path into every kernel.
  pack = {};
#pragma unroll 1
  for (int next = 0; next < Width; ++next) {
#pragma unroll
    for (int i = 1; i < Width; ++i) pack[i - 1] = pack[i];
    pack[Width - 1] = next < count ? load_one<T>(source, at + next * stride) : padding;
  }
  return pack;
}

/// Rounds to nearest even, and writes up to `count` elements.
template <class T, std::size_t Width>
__device__ __forceinline__ void store(std::array<T, Width> pack, Buffer out, std::int64_t at,
                                      std::int64_t count, std::int64_t stride = 1) {
  constexpr int width = Width;
  if constexpr (std::is_floating_point_v<T>) {
    const auto write = [&]<class Element>(Vector<Element, width>* address, Element) {
      Vector<Element, width> vector;
#pragma unroll
      for (int i = 0; i < width; ++i) vector.elements[i] = convert<Element>(pack[i]);
      // An ordinary store, but spelt as an intrinsic: nvcc splits some plain ones into their elements.
      using Word = std::conditional_t<sizeof(vector) % sizeof(uint4) == 0, uint4, uint2>;
#pragma unroll
      for (std::size_t i = 0; i < sizeof(vector) / sizeof(Word); ++i) {
        Word word;
        memcpy(&word, reinterpret_cast<const char*>(&vector) + i * sizeof(Word), sizeof(Word));
        __stwb(reinterpret_cast<Word*>(address) + i, word);
      }
    };
    if (count >= width && stride == 1 && with_vector<width>(out, at, write)) return;
  }
#pragma unroll 1
  for (int next = 0; next < width && next < count; ++next) {
    store_one(pack[0], out, at + next * stride);
#pragma unroll
    for (int i = 1; i < width; ++i) pack[i - 1] = pack[i];
  }
}

/// {element(0), element(1), ...}
template <int Width, class Element>
__device__ __forceinline__ auto make_pack(const Element& element) {
  Pack<Width, decltype(element(0))> pack;
#pragma unroll
  for (int i = 0; i < Width; ++i) pack[i] = element(i);
  return pack;
}

// A pack that is known to be floating and aligned can stay as its bits, in at most 16 bytes, until it is
// needed.

template <int Width>
__device__ __forceinline__ uint4 load_bits(Buffer source) {
  if (Width == 8 || source.dtype == DType::f32) return *source.as<uint4>();
  const uint2 low = *source.as<uint2>();
  return {low.x, low.y, 0, 0};
}

template <int Width>
__device__ __forceinline__ void store_bits(uint4 bits, Buffer out) {
  if (Width == 8 || out.dtype == DType::f32) return __stwb(out.as<uint4>(), bits);
  __stwb(out.as<uint2>(), uint2{bits.x, bits.y});
}

template <int Width, class Body>
__device__ __forceinline__ auto with_element(DType dtype, const Body& body) {
  if constexpr (Width == 4) {
    if (dtype == DType::f32) return body(float{});
  }
  return dtype == DType::bf16 ? body(__nv_bfloat16{}) : body(__half{});
}

template <int Width>
__device__ __forceinline__ Pack<Width> unpack(uint4 bits, DType dtype) {
  return with_element<Width>(dtype, [&]<class Element>(Element) {
    Pack<Width, Element> elements;
    memcpy(static_cast<void*>(&elements), &bits, sizeof(elements));
    return make_pack<Width>([&](int i) { return convert<float>(elements[i]); });
  });
}

template <std::size_t Width>
__device__ __forceinline__ uint4 pack_bits(const std::array<float, Width>& pack, DType dtype) {
  return with_element<Width>(dtype, [&]<class Element>(Element) {
    const auto elements = make_pack<Width>([&](int i) { return convert<Element>(pack[i]); });
    uint4 bits{};
    memcpy(&bits, &elements, sizeof(elements));
    return bits;
  });
}

/// Folds `combine` over a pack, in order.
template <class T, std::size_t Width, class Combine>
__device__ __forceinline__ T fold(const std::array<T, Width>& pack, Combine combine) {
  T result = pack[0];
#pragma unroll
  for (std::size_t i = 1; i < Width; ++i) result = combine(result, pack[i]);
  return result;
}

}  // namespace halftape::kernels
