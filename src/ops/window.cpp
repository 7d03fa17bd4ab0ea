#include "ops/window.h"

#include "core/check.h"

namespace halftape {

Window checked_window(std::string_view op, const Shape& images, Size2d kernel, Size2d stride,
                      Size2d padding) {
  constexpr std::int64_t largest = 1 << 30;
  check(images.size() == 4 && images[2] > 0 && images[3] > 0, op,
        ": expected images [batch, channels, height, width] with at least one pixel, got ", images);
  const auto axis = [&](std::int64_t inputs, std::int64_t Size2d::*side) {
    const auto pair = [](Size2d size) { return Shape{size.height, size.width}; };
    check(kernel.*side > 0 && stride.*side > 0 && stride.*side < largest && padding.*side >= 0 &&
              padding.*side < largest,
          op, ": expected a positive kernel and stride and no negative padding, got ", pair(kernel), ", ",
          pair(stride), " and ", pair(padding));
    const std::int64_t padded = inputs + 2 * padding.*side;
    check(kernel.*side <= padded, op, ": a kernel of ", pair(kernel), " does not fit images ", images,
          " with padding ", pair(padding));
    return WindowAxis{static_cast<int>(inputs), static_cast<int>((padded - kernel.*side) / stride.*side + 1),
                      static_cast<int>(kernel.*side), static_cast<int>(stride.*side),
                      static_cast<int>(padding.*side)};
  };
  const Window window{axis(images[2], &Size2d::height), axis(images[3], &Size2d::width)};
  check(Shape{images[2] + 2 * padding.height, images[3] + 2 * padding.width}.numel() < largest, op,
        ": expected fewer than 2^30 pixels in a padded image, got ", images);
  return window;
}

}  // namespace halftape
