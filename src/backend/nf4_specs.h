#pragma once

#include <cmath>
#include <cstdint>

#include "array/buffer.h"
#include "backend/math/functors.h"
#include "backend/primitive.h"

// NF4 with double quantisation. A value is one of 16 levels times its block's scale. A scale is the mean of
// all scales, plus one of 256 levels times its group's scale.

namespace halftape {

/// Where the parts of a matrix lie in one run of bytes. Each part is what bitsandbytes stores.
struct Nf4Layout {
  static constexpr int block_values = 64;
  static constexpr int group_blocks = 256;
  static constexpr int level_count = 16;
  static constexpr int scale_level_count = 256;
  static constexpr std::int64_t word = sizeof(float);

  constexpr std::int64_t blocks() const { return (count + block_values - 1) / block_values; }
  constexpr std::int64_t groups() const { return (blocks() + group_blocks - 1) / group_blocks; }

  // The codes come first, two in a byte, with the first in the high half. Every part starts on a word.
  constexpr std::int64_t scale_codes_at() const { return (count + 2 * word - 1) / (2 * word) * word; }
  constexpr std::int64_t group_scales_at() const {
    return scale_codes_at() + (blocks() + word - 1) / word * word;
  }
  constexpr std::int64_t mean_at() const { return group_scales_at() + groups() * word; }
  constexpr std::int64_t levels_at() const { return mean_at() + word; }
  constexpr std::int64_t bytes() const { return levels_at() + (level_count + scale_level_count) * word; }

  /// Of values.
  std::int64_t count = 0;
};

struct Nf4Bytes : Nf4Layout {
  constexpr std::uint8_t* codes() const { return data.as<std::uint8_t>(); }
  constexpr std::uint8_t* scale_codes() const { return codes() + scale_codes_at(); }
  constexpr float* group_scales() const { return (data + group_scales_at()).as<float>(); }
  constexpr float& mean() const { return *(data + mean_at()).as<float>(); }
  constexpr const float* levels() const { return (data + levels_at()).as<float>(); }
  constexpr const float* scale_levels() const { return levels() + level_count; }

  /// One rounding, so that both back ends agree.
  HT_HOST_DEVICE float scale(std::int64_t block) const {
    return std::fma(scale_levels()[scale_codes()[block]], group_scales()[block / group_blocks], mean());
  }

  Buffer data;
};

/// Brings values up to this magnitude into [-1, 1]. Zeros stay zeros.
HT_HOST_DEVICE float inverse_of_scale(float largest) { return 1 / fn::Maximum::apply(largest, 1e-38f); }

/// The index of the nearest of some ascending levels, and the lower at a midpoint. `count` is a power of two.
HT_HOST_DEVICE int nearest_level(const float* levels, int count, float value) {
  int code = 0;
  for (int step = count / 2; step > 0; step /= 2)
    code += value > (levels[code + step - 1] + levels[code + step]) / 2 ? step : 0;
  return code;
}

/// Writes the codes of a run of blocks, and their largest magnitudes. The levels are in place already.
struct Nf4EncodeSpec {
  Nf4Bytes matrix;
  Buffer values;  ///< [count], from the start of `first_block`.
  Buffer scales;  ///< FP32, for every block of the matrix.
  std::int64_t first_block = 0;
  std::int64_t count = 0;
};
HT_PRIMITIVE(Nf4EncodeSpec);

/// Finishes the matrix: writes its mean, its groups' scales and its scales' codes.
struct Nf4ScalesSpec {
  Nf4Bytes matrix;
  Buffer scales;
  Buffer mean;
};
HT_PRIMITIVE(Nf4ScalesSpec);

struct Nf4DecodeSpec {
  Nf4Bytes matrix;
  Buffer out;
};
HT_PRIMITIVE(Nf4DecodeSpec);

}  // namespace halftape
