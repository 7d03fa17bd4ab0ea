#include "backend/cpu/convert.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

#include <concepts>

#include "backend/cpu/half.h"
#include "backend/math/scalar.h"

namespace halftape::cpu {
namespace {

/// A byte that reads as true when it is not 0: a host program's masks need not hold only 0 and 1.
struct Flag {
  std::uint8_t bits;
};

template <class To, class From>
To convert(From value) {
  if constexpr (std::same_as<From, Flag>)
    return value.bits != 0 ? 1 : 0;
  else if constexpr (std::same_as<From, Half> || std::same_as<From, BFloat16>)
    return convert<To>(widen(value));
  else if constexpr (std::same_as<To, Flag>)
    return {value != 0};
  else if constexpr (std::same_as<To, Half>)
    return to_half(static_cast<float>(value));
  else if constexpr (std::same_as<To, BFloat16>)
    return to_bfloat16(static_cast<float>(value));
  else if constexpr (std::integral<To>)
    return static_cast<To>(math::to_integer(value));
  else
    return static_cast<To>(value);
}

/// Converts as many elements as the processor has an instruction for, and returns how many.
template <class From, class To>
std::int64_t convert_in_hardware(const From*, std::int64_t, To*) {
  return 0;
}

#ifdef __F16C__
std::int64_t convert_in_hardware(const Half* from, std::int64_t count, float* to) {
  std::int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
  }
  return i;
}

std::int64_t convert_in_hardware(const float* from, std::int64_t count, Half* to) {
  std::int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
  }
  return i;
}
#endif

template <class From, class To>
void convert_run(const From* from, std::int64_t from_stride, To* to, std::int64_t to_stride,
                 std::int64_t count) {
  if (from_stride != 1 || to_stride != 1) {
    for (std::int64_t i = 0; i < count; ++i) to[i * to_stride] = convert<To>(from[i * from_stride]);
    return;
  }
  for (std::int64_t i = convert_in_hardware(from, count, to); i < count; ++i) to[i] = convert<To>(from[i]);
}

template <class Body>
[[gnu::always_inline]] inline void with_elements(void* data, DType dtype, const Body& body) {
  switch (dtype) {
    case DType::boolean: return body(static_cast<Flag*>(data));
    case DType::u8: return body(static_cast<std::uint8_t*>(data));
    case DType::i32: return body(static_cast<std::int32_t*>(data));
    case DType::i64: return body(static_cast<std::int64_t*>(data));
    case DType::f16: return body(static_cast<Half*>(data));
    case DType::bf16: return body(static_cast<BFloat16*>(data));
    case DType::f32: return body(static_cast<float*>(data));
    case DType::f64: return body(static_cast<double*>(data));
  }
}

}  // namespace

template <class T>
void load_from(void* source, DType dtype, std::int64_t count, T* values, std::int64_t stride) {
  with_elements(source, dtype,
                [&](const auto* elements) { convert_run(elements, stride, values, 1, count); });
}

template <class T>
void store_to(const T* values, std::int64_t count, void* destination, DType dtype, std::int64_t stride) {
  with_elements(destination, dtype, [&](auto* elements) { convert_run(values, 1, elements, stride, count); });
}

template void load_from(void*, DType, std::int64_t, float*, std::int64_t);
template void load_from(void*, DType, std::int64_t, double*, std::int64_t);
template void load_from(void*, DType, std::int64_t, std::int64_t*, std::int64_t);
template void store_to(const float*, std::int64_t, void*, DType, std::int64_t);
template void store_to(const double*, std::int64_t, void*, DType, std::int64_t);
template void store_to(const std::int64_t*, std::int64_t, void*, DType, std::int64_t);

}  // namespace halftape::cpu
