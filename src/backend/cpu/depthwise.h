#pragma once

#include "backend/window_specs.h"

namespace halftape::cpu {

/// For a spec that `is_depthwise`.
void convolve_depthwise(const ConvSpec& spec);

}  // namespace halftape::cpu
