#pragma once

#include <halftape/random.h>

#include <array>
#include <cmath>
#include <cstdint>

#include "backend/math/scalar.h"

namespace halftape::math {

using RandomBits = std::array<std::uint32_t, 4>;

/// Philox 4x32-10 (Salmon et al., 2011). An op's element i is word i % 4 of block i / 4, so any thread on
/// any device can draw it, in any order, as often as it likes.
HT_HOST_DEVICE RandomBits philox(RandomState state, std::uint64_t block) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const auto high = [](std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); };
  RandomBits bits{low(block), high(block), low(state.position), high(state.position)};
  std::uint32_t key0 = low(state.seed);
  std::uint32_t key1 = high(state.seed);
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * bits[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * bits[2];
    bits = {high(second) ^ bits[1] ^ key0, low(second), high(first) ^ bits[3] ^ key1, low(first)};
  }
  return bits;
}

/// On [0, 1), in steps of 2^-digits.
HT_HOST_DEVICE float uniform(std::uint32_t bits, int digits = 24) {
  return static_cast<float>(bits >> (32 - digits)) / static_cast<float>(1 << digits);
}

/// Box-Muller.
HT_HOST_DEVICE std::array<float, 2> normal_pair(std::uint32_t first, std::uint32_t second) {
  const float radius = std::sqrt(-2 * std::log(1 - uniform(first)));
  const float angle = 6.28318531f * uniform(second);
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

struct DropoutDraw {
  RandomState random;
  float p = 0;
  double keep_scale = 1;
  /// In a CUDA graph, on the device: how far the random state has moved since the graph was captured.
  const RandomState* moved = nullptr;

  static DropoutDraw make(RandomState random, double p) {
    return {random, static_cast<float>(p), p < 1 ? 1 / (1 - p) : 0};
  }

  HT_HOST_DEVICE RandomBits bits(std::uint64_t block) const {
    if (moved == nullptr) return philox(random, block);
    return philox({random.seed + moved->seed, random.position + moved->position}, block);
  }

  HT_HOST_DEVICE bool keeps(std::uint32_t word) const { return uniform(word) >= p; }

  template <class T>
  HT_HOST_DEVICE T factor(std::uint32_t word) const {
    return keeps(word) ? static_cast<T>(keep_scale) : T(0);
  }
};

}  // namespace halftape::math
