#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace halftape {

/// The largest batch below `too_large` that `fits`, or 0.
inline std::int64_t largest_batch(std::int64_t too_large, const std::function<bool(std::int64_t)>& fits) {
  std::int64_t fitting = 0;
  while (too_large - fitting > 1) {
    // It grows from below, so that the time follows the answer and not the question.
    const std::int64_t batch = fitting + std::min((too_large - fitting) / 2, 3 * fitting + 1);
    (fits(batch) ? fitting : too_large) = batch;
  }
  return fitting;
}

}  // namespace halftape
