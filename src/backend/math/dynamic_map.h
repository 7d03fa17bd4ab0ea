#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "backend/math/scalar.h"

namespace halftape::math {

/// The 256 sorted levels of "8-bit Optimizers via Block-wise Quantization" (Dettmers et al., 2022): 0, 1, and
/// the midpoints of equal parts of seven decades, each with twice the parts of the one below. Both directions
/// are plain arithmetic, so that loops over them vectorise and kernels need no table.
struct DynamicMap {
  /// Without a sign each decade has twice the parts.
  bool is_signed = true;

  HT_HOST_DEVICE int zero() const { return is_signed ? 127 : 0; }

  HT_HOST_DEVICE float level(int code) const {
    const int distance = std::abs(code - zero());
    // Since the parts double, this number's exponent is the decade and its mantissa the place in that.
    const float position = (static_cast<float>(distance + fewest_parts()) - 0.5f) * (is_signed ? 1 : 0.5f);
    const auto bits = std::bit_cast<std::int32_t>(position);
    const float place = std::bit_cast<float>((bits & 0x007FFFFF) | 0x3F800000) - 1;
    const float magnitude = power_of_ten((bits >> 23) - 127) * (1e-7f + 9e-7f * place);
    return distance == 0 ? 0 : code == 255 ? 1 : code < zero() ? -magnitude : magnitude;
  }

  /// The nearest level to `x` in [-1, 1], except that only 0 becomes 0. A first moment so keeps its sign, and
  /// a second moment never leaves Adam dividing by eps alone.
  HT_HOST_DEVICE int code(float x) const {
    const float magnitude = std::abs(x);
    const float step = is_signed ? 1 : 0.5f;
    // A decade takes over half way between its first level and the last one of the decade below.
    const auto reaches = [&](float start, float parts) {
      return magnitude >= start * (1 + 1.8f * step / parts) ? 1 : 0;
    };
    const int decade = reaches(1e-6f, 2) + reaches(1e-5f, 4) + reaches(1e-4f, 8) + reaches(1e-3f, 16) +
                       reaches(1e-2f, 32) + reaches(1e-1f, 64);
    const int parts = fewest_parts() << decade;
    const float place = (magnitude * power_of_ten(6 - decade) - 0.1f) * (1 / 0.9f);
    const int part = static_cast<int>(place * static_cast<float>(parts));
    const int distance = parts - fewest_parts() + 1 + (part < 0 ? 0 : part < parts ? part : parts - 1);
    if (x >= 1 - 0.225f * step / 64) return 255;
    return x > 0 ? zero() + distance : x < 0 && is_signed ? zero() - distance : zero();
  }

 private:
  HT_HOST_DEVICE int fewest_parts() const { return is_signed ? 1 : 2; }

  /// For an exponent from 0 to 7.
  HT_HOST_DEVICE static float power_of_ten(int exponent) {
    return ((exponent & 1) != 0 ? 1e1f : 1) * ((exponent & 2) != 0 ? 1e2f : 1) *
           ((exponent & 4) != 0 ? 1e4f : 1);
  }
};

}  // namespace halftape::math
