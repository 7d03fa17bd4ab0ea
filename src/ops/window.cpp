#include "ops/window.h"

#include <algorithm>

#include "core/check.h"

namespace halftape {
namespace {

bool is_within_plane_limit(Size2d size, std::int64_t least) {
  return std::min(size.height, size.width) >= least && std::max(size.height, size.width) < plane_limit;
}

}  // namespace

void require_images(std::string_view op, const Shape& images) {
  check(images.size() == 4 && images[2] > 0 && images[3] > 0, op,
        ": expected images [batch, channels, height, width] with at least one pixel, got ", images);
  check(images[2] <= (plane_limit - 1) / images[3], op, ": expected fewer than 2^30 pixels in an image, got ",
        images);
}

void Sliding::require_valid(std::string_view op) const {
  check(is_within_plane_limit(kernel, 1) && is_within_plane_limit(stride, 1) &&
            is_within_plane_limit(padding, 0),
        op, ": expected a positive kernel and stride and no negative padding, got ", shape_of(kernel), ", ",
        shape_of(stride), " and ", shape_of(padding));
  check(is_within_plane_limit(dilation, 1), op, ": expected a positive dilation, got ", shape_of(dilation));
}

Window checked_window(std::string_view op, const Shape& images, const Sliding& sliding) {
  require_images(op, images);
  sliding.require_valid(op);
  const Size2d padded{images[2] + 2 * sliding.padding.height, images[3] + 2 * sliding.padding.width};
  check(padded.height <= (plane_limit - 1) / padded.width, op,
        ": expected fewer than 2^30 pixels in a padded image, got ", images, " with padding ",
        shape_of(sliding.padding));
  const auto axis = [&](std::int64_t inputs, std::int64_t Size2d::*side) {
    const std::int64_t span = (sliding.kernel.*side - 1) * sliding.dilation.*side + 1;
    check(span <= padded.*side, op, ": a kernel of ", shape_of(sliding.kernel), " does not fit images ",
          images, " with padding ", shape_of(sliding.padding), " and dilation ", shape_of(sliding.dilation));
    return WindowAxis{static_cast<int>(inputs),
                      static_cast<int>((padded.*side - span) / sliding.stride.*side + 1),
                      static_cast<int>(sliding.kernel.*side),
                      static_cast<int>(sliding.stride.*side),
                      static_cast<int>(sliding.padding.*side),
                      static_cast<int>(sliding.dilation.*side)};
  };
  return {axis(images[2], &Size2d::height), axis(images[3], &Size2d::width)};
}

}  // namespace halftape
