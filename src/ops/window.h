#pragma once

#include <halftape/ops.h>

#include <string_view>

#include "backend/window_specs.h"

namespace halftape {

/// Kernels index a plane with an int.
inline constexpr std::int64_t plane_limit = 1 << 30;

inline Shape shape_of(Size2d size) { return {size.height, size.width}; }

/// Refuses anything but [batch, channels, height, width] with at least one pixel, and under `plane_limit`.
void require_images(std::string_view op, const Shape& images);

/// The settings of a window, as a user gave them.
struct Sliding {
  Size2d kernel;
  Size2d stride;
  Size2d padding;
  Size2d dilation = 1;

  /// Refuses what no image could make right.
  void require_valid(std::string_view op) const;
};

/// The window over images [batch, channels, height, width], if it has at least one place.
Window checked_window(std::string_view op, const Shape& images, const Sliding& sliding);

}  // namespace halftape
