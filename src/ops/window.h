#pragma once

#include <halftape/ops.h>

#include <string_view>

#include "backend/window_specs.h"

namespace halftape {

/// The window over images [batch, channels, height, width], if it has at least one place.
Window checked_window(std::string_view op, const Shape& images, Size2d kernel, Size2d stride, Size2d padding);

}  // namespace halftape
