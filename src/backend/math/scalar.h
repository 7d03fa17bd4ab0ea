#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

// This folder holds the maths that both back ends compile: GCC for the CPU, nvcc for the kernels.
#ifdef __CUDACC__
#define HT_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define HT_HOST_DEVICE [[gnu::always_inline]] inline
#endif

namespace halftape::math {

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

template <class T>
HT_HOST_DEVICE bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression): also for integers, and it vectorises
}

/// Defined for every value, unlike a plain cast: NaN and what is out of range give the lowest integer.
template <class T>
HT_HOST_DEVICE std::int64_t to_integer(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    if (!(std::abs(x) < static_cast<T>(0x1p63))) return std::numeric_limits<std::int64_t>::min();
  }
  return static_cast<std::int64_t>(x);
}

HT_HOST_DEVICE double exp(double x) { return std::exp(x); }
HT_HOST_DEVICE double tanh(double x) { return std::tanh(x); }

/// On the host, free of branches and calls so that loops over it vectorise. exp(-inf) is exactly 0.
HT_HOST_DEVICE float exp(float x) {
#ifdef __CUDA_ARCH__
  return expf(x);
#else
  x = x < -104.0f ? -104.0f : x;
  x = x > 89.0f ? 89.0f : x;
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds n to a whole number and leaves it in the low bits.
  constexpr float rounder = 0x1.8p23f;
  const float shifted = x * 1.44269504f + rounder;
  const float n = shifted - rounder;
  const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  const float series =
      1 +
      r * (1 + r * (0.5f + r * (1.0f / 6 +
                                r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)))))));
  // 2^n as two factors, since it may be subnormal or too large by itself.
  const std::uint32_t exponents =
      std::bit_cast<std::uint32_t>(shifted) - std::bit_cast<std::uint32_t>(rounder) + 254;
  const std::uint32_t first = exponents / 2;
  return series * std::bit_cast<float>(first << 23) * std::bit_cast<float>((exponents - first) << 23);
#endif
}

HT_HOST_DEVICE float tanh(float x) {
#ifdef __CUDA_ARCH__
  return tanhf(x);
#else
  // Near 0 the closed form cancels, so the series takes over.
  const float s = x * x;
  const float series = x * (1 + s * (-1.0f / 3 + s * (2.0f / 15 + s * (-17.0f / 315 + s * (62.0f / 2835)))));
  const float closed = 1 - 2 / (exp(2 * x) + 1);
  return s < 0.09f ? series : closed;
#endif
}

template <class T>
HT_HOST_DEVICE T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}

template <class T>
HT_HOST_DEVICE T normal_cdf(T x) {
  return std::erfc(x * T(-0.70710678118654752)) / 2;
}

template <class T>
HT_HOST_DEVICE T normal_pdf(T x) {
  return exp(-x * x / 2) * T(0.39894228040143268);
}

/// The number to subtract before exponentiating: the peak, unless every value is -inf.
template <class T>
HT_HOST_DEVICE T softmax_shift(T peak) {
  return peak == -infinity<T> ? T(0) : peak;
}

/// Turns the order of numbers around, exactly and without overflow. It is its own inverse.
template <class T>
HT_HOST_DEVICE T reversed(T x) {
  if constexpr (std::is_floating_point_v<T>)
    return -x;
  else
    return ~x;
}

/// Whether a candidate replaces the best so far in an argmax: NaN beats numbers, and the first of a tie wins.
template <class T>
HT_HOST_DEVICE bool beats(T value, std::int64_t index, T best, std::int64_t best_index) {
  if (is_nan(value) != is_nan(best)) return is_nan(value);
  return value > best || (!(value < best) && index < best_index);
}

}  // namespace halftape::math
