#pragma once

#include <halftape/dtype.h>

#include <bit>
#include <cstdint>

// FP32 to and from the half types, rounding to nearest even. They have no branches that a compiler cannot
// turn into selects, so loops over them vectorise.

namespace halftape::cpu {

inline float widen(BFloat16 value) { return std::bit_cast<float>(std::uint32_t{value.bits} << 16); }

inline BFloat16 to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
  // Rounding would turn a NaN whose payload is in the low half into infinity.
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return {static_cast<std::uint16_t>((is_nan ? bits | 0x00400000 : rounded) >> 16)};
}

/// The difference between the exponent biases of FP32 and FP16, in FP32's exponent field.
inline constexpr std::uint32_t rebias = (127 - 15) << 23;

inline float widen(Half value) {
  const std::uint32_t sign = (value.bits & 0x8000U) << 16;
  const std::uint32_t magnitude = value.bits & 0x7FFFU;
  std::uint32_t bits = (magnitude << 13) + rebias;
  if (magnitude >= 0x7C00) bits |= 0x7F800000;
  if (magnitude < 0x0400) bits = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  return std::bit_cast<float>(sign | bits);
}

inline Half to_half(float value) {
  const std::uint32_t sign = (std::bit_cast<std::uint32_t>(value) >> 16) & 0x8000;
  const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFF;
  std::uint32_t bits = (magnitude - rebias + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  if (magnitude < std::bit_cast<std::uint32_t>(0x1p-14f)) {
    // Floats near 0.5 are 2^-24 apart, like FP16's subnormals, so this addition does the rounding.
    bits = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) -
           std::bit_cast<std::uint32_t>(0.5f);
  }
  if (magnitude >= std::bit_cast<std::uint32_t>(65520.0f)) bits = 0x7C00;
  if (magnitude > 0x7F800000) bits = 0x7E00;
  return {static_cast<std::uint16_t>(sign | bits)};
}

}  // namespace halftape::cpu
