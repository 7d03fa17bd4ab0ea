#pragma once

#include "backend/window_specs.h"

namespace halftape::cpu {

/// A thread holds a plane of the images and one of `out` in its scratch, so they must be small enough.
inline bool suits_depthwise(const ConvSpec& spec) {
  constexpr std::int64_t most_pixels = 160 << 10;
  return spec.is_depthwise() && spec.window.inputs() + spec.window.outputs() <= most_pixels;
}

void convolve_depthwise(const ConvSpec& spec);

}  // namespace halftape::cpu
