#include "random/drawing.h"

namespace halftape::programs {
namespace {

/// Kernel, stride and padding that fit the images `x`.
std::array<Shape, 3> window_over(Draft& d, Value x, bool pools) {
  Shape kernel;
  Shape stride;
  Shape padding;
  for (const int dim : {-2, -1}) {
    const int pad = d.among({0, 0, 1, pools ? 1 : 2});
    padding.push_back(pad);
    kernel.push_back(
        d.between(pools && pad > 0 ? 2 : 1, std::min<std::int64_t>(d.shape(x)[dim] + 2 * pad, 3)));
    stride.push_back(d.among({1, 1, 2, 3}));
  }
  return {kernel, stride, padding};
}

Arguments draw_conv2d(Draft& d) {
  const Value x = d.pick({.min_rank = 3, .max_rank = 4, .filled = 2});
  const auto [kernel, stride, padding] = window_over(d, x, false);
  const int filters = d.size();
  return {x,
          factor(d, x, followed_by({filters, d.shape(x)[-3]}, kernel)),
          maybe_bias(d, x, filters),
          stride,
          padding,
          d.among({1, 400, 1 << 24})};
}

Arguments pooling(Draft& d) {
  const Value x = d.pick({.min_rank = 3, .max_rank = 4, .filled = 2});
  const auto [kernel, stride, padding] = window_over(d, x, true);
  return {x, kernel, d.one_in(3) ? Argument() : stride, padding};
}

Size2d size2d(const Call& c, int i) { return {c.shape(i)[0], c.shape(i)[1]}; }
template <Tensor (*Op)(const Tensor&, Size2d, const Pool2dOptions&)>
Tensors pooled(const Call& c) {
  return {Op(c[0], size2d(c, 1), {c.has(2) ? std::optional(size2d(c, 2)) : std::nullopt, size2d(c, 3)})};
}

}  // namespace

std::vector<CatalogOp> image_ops() {
  using enum Elements;
  using enum Kink;
  return {
      {"conv2d", draw_conv2d,
       HT_CALL(
           conv2d(c[0], c[1], c[2], {size2d(c, 3), size2d(c, 4), static_cast<std::size_t>(c.integer(5))})),
       product},
      {"max_pool2d", pooling, pooled<max_pool2d>, exact, at_repeat},
      {"avg_pool2d", pooling, pooled<avg_pool2d>},
  };
}

}  // namespace halftape::programs
