#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "backend/math/scalar.h"

// Stochastic rounding to BF16. To nearest, a change of under 1/256 would be lost every time. The noise
// follows from the step, the parameter and the element, so it needs no state.

namespace halftape::math {

HT_HOST_DEVICE std::uint32_t scramble(std::uint32_t x) {
  x = (x ^ x >> 16) * 0x85EBCA6B;
  x = (x ^ x >> 13) * 0xC2B2AE35;
  return x ^ x >> 16;
}

/// `position` is the parameter's among the optimiser's.
HT_HOST_DEVICE std::uint32_t rounding_key(std::uint32_t position, std::int64_t step) {
  return scramble(scramble(static_cast<std::uint32_t>(step)) + position);
}

/// Enough for two values.
HT_HOST_DEVICE std::uint32_t rounding_noise(std::uint32_t key, std::int64_t element) {
  return scramble(key + static_cast<std::uint32_t>(element) * 0x9E3779B9);
}

/// Rounds up with the chance that keeps the mean, by the low half of `noise`, but never up to infinity.
HT_HOST_DEVICE float round_at_random(float value, std::uint32_t noise) {
  constexpr float largest_bf16 = 0x1.FEp127f;
  const std::uint32_t lift = std::abs(value) < largest_bf16 ? noise & 0xFFFF : 0;
  const auto rounded = std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + lift) & 0xFFFF0000);
  return is_nan(value) ? value : rounded;
}

}  // namespace halftape::math
