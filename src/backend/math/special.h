#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "backend/math/scalar.h"

// As with `exp`, the host's FP32 versions are free of branches and calls, so that loops over them vectorise.

namespace halftape::math {

/// The coefficients start with the constant.
template <class... Higher>
HT_HOST_DEVICE float polynomial([[maybe_unused]] float x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0)
    return lowest;
  else
    return lowest + x * polynomial(x, higher...);
}

HT_HOST_DEVICE double expm1(double x) { return std::expm1(x); }
HT_HOST_DEVICE double log1p(double x) { return std::log1p(x); }
HT_HOST_DEVICE double erf(double x) { return std::erf(x); }
HT_HOST_DEVICE double softplus(double x) { return (x < 0 ? 0 : x) + log1p(exp(-std::abs(x))); }

HT_HOST_DEVICE float expm1(float x) {
#ifdef __CUDA_ARCH__
  return expm1f(x);
#else
  const float series = x * polynomial(x, 1.0f, 0.5f, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720, 1.0f / 5040,
                                      1.0f / 40320, 1.0f / 362880);
  const float closed = exp(x) - 1;
  return std::abs(x) < 0.7f ? series : closed;
#endif
}

/// log(1 + u) for u from -1/2 to 1, as the series of 2 atanh(u / (2 + u)).
HT_HOST_DEVICE float log_near_one(float u) {
  const float z = u / (1 + u / 2);
  return z * polynomial(z * z / 4, 1.0f, 1.0f / 3, 1.0f / 5, 1.0f / 7, 1.0f / 9, 1.0f / 11, 1.0f / 13);
}

HT_HOST_DEVICE float log1p(float x) {
#ifdef __CUDA_ARCH__
  return log1pf(x);
#else
  // 1 + x = m 2^n, with m from sqrt(1/2) to sqrt(2). The last term makes up for the rounding of 1 + x.
  const float sum = 1 + x;
  const auto bits = std::bit_cast<std::uint32_t>(sum);
  const std::int32_t n = static_cast<std::int32_t>(bits - std::bit_cast<std::uint32_t>(0.70710678f)) >> 23;
  const auto m = std::bit_cast<float>(bits - static_cast<std::uint32_t>(n << 23));
  const float value = static_cast<float>(n) * 0.693147181f + (log_near_one(m - 1) + (x - (sum - 1)) / sum);
  const float outside = sum == 0 ? -infinity<float> : sum < 0 ? std::numeric_limits<float>::quiet_NaN() : x;
  return sum > 0 && sum < infinity<float> && x != 0 ? value : outside;
#endif
}

HT_HOST_DEVICE float erf(float x) {
#ifdef __CUDA_ARCH__
  return erff(x);
#else
  // Least-squares fits, good to 2e-8: of erf(x) / x up to 1, and of log(erfc(x)) from there to 4.
  const float inner = x * polynomial(x * x, 1.12837917f, -0.376126269f, 0.112835974f, -0.0268543281f,
                                     5.18931107e-3f, -8.01885097e-4f, 7.88249379e-5f);
  const float log_tail = polynomial(std::abs(x) - 1, -1.84960561f, -2.6389587f, -0.843224889f, -0.0410335466f,
                                    9.03628328e-3f, -1.15484463e-3f);
  const float outer = std::copysign(1 - exp(log_tail), x);
  return std::abs(x) < 1 ? inner : outer;
#endif
}

/// log(1 + exp(x))
HT_HOST_DEVICE float softplus(float x) { return (x < 0 ? 0 : x) + log_near_one(exp(-std::abs(x))); }

template <class T>
HT_HOST_DEVICE T power(T base, T exponent) {
  return std::pow(base, exponent);
}

#ifdef __CUDA_ARCH__
/// Out of line, since it is long and a kernel would hold a copy for each element of a pack.
__device__ __noinline__ inline float power(float base, float exponent) { return powf(base, exponent); }
#endif

}  // namespace halftape::math
