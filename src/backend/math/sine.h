#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "backend/math/special.h"

namespace halftape::math {

/// 2 / pi for each exponent of a float, less the leading bits whose product with that float is whole turns.
struct QuartersPerRadian {
  constexpr QuartersPerRadian() {
    for (int exponent = 0; exponent < 256; ++exponent) {
      const int first = exponent > 152 ? exponent - 152 : 0;
      high[exponent] = bits(first, 29);
      low[exponent] = bits(first + 29, 53);
    }
  }

  /// 29 bits, so that its product with a float is exact.
  std::array<double, 256> high{};
  std::array<double, 256> low{};

 private:
  static constexpr double bits(int first, int count) {
    constexpr std::array<std::uint64_t, 3> fraction{0xA2F9836E4E441529, 0xFC2757D1F534DDC0,
                                                    0xDB6295993C439041};
    std::uint64_t window = fraction[first / 64] << first % 64;
    if (first % 64 + count > 64) window |= fraction[first / 64 + 1] >> (64 - first % 64);
    auto value = static_cast<double>(window >> (64 - count));
    int shift = first + count;
    for (; shift >= 32; shift -= 32) value *= 0x1p-32;
    return value / static_cast<double>(std::uint64_t{1} << shift);
  }
};

inline constexpr QuartersPerRadian quarters_per_radian;

/// sin(x), or cos(x), which is the sine a quarter turn `ahead`.
HT_HOST_DEVICE double sine(double x, bool ahead) { return ahead ? std::cos(x) : std::sin(x); }

#ifdef __CUDA_ARCH__
/// Out of line, since the path for large angles is long.
__device__ __noinline__ inline float sine(float x, bool ahead) { return ahead ? cosf(x) : sinf(x); }
#else
/// Right for every float, and free of branches and calls so that loops over it vectorise.
HT_HOST_DEVICE float sine(float x, bool ahead) {
  const auto exponent = static_cast<int>(std::bit_cast<std::uint32_t>(x) >> 23 & 0xFF);
  const double high = x * quarters_per_radian.high[exponent];
  const double low = x * quarters_per_radian.low[exponent];
  // Adding 1.5 * 2^52 rounds to whole quarter turns and leaves them in the low bits.
  constexpr double rounder = 0x1.8p52;
  const double shifted = (high + low) + rounder;
  const auto quarters = static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(shifted)) + (ahead ? 1 : 0);
  const auto r = static_cast<float>(((high - (shifted - rounder)) + low) * 1.5707963267948966);
  const float odd = r * polynomial(r * r, 1.0f, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880);
  const float even = polynomial(r * r, 1.0f, -0.5f, 1.0f / 24, -1.0f / 720, 1.0f / 40320, -1.0f / 3628800);
  const float value = (quarters & 1) != 0 ? even : odd;
  return (quarters & 2) != 0 ? -value : value;
}
#endif

template <class T>
HT_HOST_DEVICE T sin(T x) {
  return sine(x, false);
}

template <class T>
HT_HOST_DEVICE T cos(T x) {
  return sine(x, true);
}

}  // namespace halftape::math
