#pragma once

#include <bit>
#include <cstdint>

#include "backend/math/philox.h"

namespace halftape::train {

/// What a seed is used for. Each use has its own Philox positions, far from the model's, which count up from
/// 0.
enum class DrawFor : std::uint64_t { split = 0xCULL << 60, packing = 0xDULL << 60, epoch = 0xEULL << 60 };

/// A random order of the numbers below `size`, of which any place is found in constant time and no memory.
class Permutation {
 public:
  Permutation(std::int64_t size, std::uint64_t seed, DrawFor use, std::uint64_t turn = 0)
      : size_(size),
        half_bits_((std::bit_width(size_) + 1) / 2),
        random_{seed, static_cast<std::uint64_t>(use) + turn} {}

  /// `place` is below the size. Mixing again until the value is too ("cycle walking") keeps values distinct.
  std::int64_t operator[](std::int64_t place) const {
    std::uint64_t value = mixed(place);
    while (value >= size_) value = mixed(value);
    return static_cast<std::int64_t>(value);
  }

 private:
  /// A Feistel network, which is one-to-one on the numbers of twice `half_bits_`, whatever its rounds draw.
  std::uint64_t mixed(std::uint64_t value) const {
    constexpr std::uint64_t rounds = 8;
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      const std::uint64_t low = value & mask;
      const std::uint64_t high = value >> half_bits_;
      value = low << half_bits_ | ((high + math::philox(random_, low * rounds + round)[0]) & mask);
    }
    return value;
  }

  std::uint64_t size_;
  std::uint64_t half_bits_;
  RandomState random_;
};

}  // namespace halftape::train
