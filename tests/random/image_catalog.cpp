#include "random/drawing.h"

namespace halftape::programs {
namespace {

struct DrawnWindow {
  Shape kernel;
  Shape stride;
  Shape padding;
  Shape dilation;
};

/// One that fits the last `rank` dimensions of `x`.
DrawnWindow window_over(Draft& d, Value x, int rank, bool pools) {
  DrawnWindow window;
  for (int dim = -rank; dim < 0; ++dim) {
    const int border = d.among({0, 0, 1, pools ? 1 : 2});
    const int dilation = pools ? 1 : d.among({1, 1, 2, 3});
    const std::int64_t most = (d.shape(x)[dim] + 2 * border - 1) / dilation + 1;
    window.kernel.push_back(d.between(pools && border > 0 ? 2 : 1, std::min<std::int64_t>(most, 3)));
    window.stride.push_back(d.among({1, 1, 2, 3, 6}));
    window.padding.push_back(border);
    window.dilation.push_back(dilation);
  }
  return window;
}

int groups_of(Draft& d, std::int64_t channels) {
  const int groups = d.among({1, 1, 2, std::max(static_cast<int>(channels), 1)});
  return channels % groups == 0 ? groups : 1;
}

int size_of_group(Draft& d, int groups) { return groups == 1 ? d.size() : d.among({1, 1, 2}); }
int some_workspace(Draft& d) { return d.among({1, 400, 1 << 24}); }

/// x, weight, bias, workspace, groups, stride, padding and dilation.
template <int Rank>
Arguments draw_convolution(Draft& d) {
  const Value x = d.pick({.min_rank = Rank + 1, .max_rank = Rank + 2, .filled = Rank});
  const auto [kernel, stride, padding, dilation] = window_over(d, x, Rank, false);
  const std::int64_t channels = d.shape(x)[-Rank - 1];
  const int groups = groups_of(d, channels);
  const int filters = groups * size_of_group(d, groups);
  return {x,
          factor(d, x, followed_by({filters, channels / groups}, kernel)),
          maybe_bias(d, x, filters),
          some_workspace(d),
          groups,
          stride,
          padding,
          dilation};
}

/// The same, and then the output padding.
Arguments draw_conv_transpose2d(Draft& d) {
  const Value x = d.pick({.min_rank = 3, .max_rank = 4, .filled = 2});
  DrawnWindow window;
  Shape extra;
  for (const int dim : {-2, -1}) {
    window.kernel.push_back(d.between(1, 3));
    window.stride.push_back(d.among({1, 2, 2, 3}));
    window.dilation.push_back(d.among({1, 1, 2}));
    window.padding.push_back(d.shape(x)[dim] + window.kernel.back() > 3 ? d.between(0, 1) : 0);
    extra.push_back(d.between(0, std::max(window.stride.back(), window.dilation.back()) - 1));
  }
  const int groups = groups_of(d, d.shape(x)[-3]);
  const int planes = size_of_group(d, groups);
  return {x,
          factor(d, x, followed_by({d.shape(x)[-3], planes}, window.kernel)),
          maybe_bias(d, x, groups * planes),
          some_workspace(d),
          groups,
          window.stride,
          window.padding,
          window.dilation,
          extra};
}

Arguments pooling(Draft& d) {
  const Value x = d.pick({.min_rank = 3, .max_rank = 4, .filled = 2});
  const DrawnWindow window = window_over(d, x, 2, true);
  return {x, window.kernel, d.one_in(3) ? Argument() : window.stride, window.padding};
}

Arguments draw_adaptive_pooling(Draft& d) {
  return {d.pick({.min_rank = 3, .max_rank = 4, .filled = 2}), Shape{d.between(1, 4), d.between(1, 4)}};
}

/// x, size, factor, whether it is bilinear, and whether it aligns corners.
Arguments draw_interpolate(Draft& d) {
  Value x = d.pick({.min_rank = 3, .max_rank = 4, .filled = 2});
  if (rank_of(d, x) == 3) x = d.emit("unsqueeze", {x, 0});
  const bool linear = d.one_in(2);
  const bool corners = linear && d.one_in(2);
  if (d.one_in(2)) return {x, Shape{d.between(1, 7), d.between(1, 7)}, None(), linear, corners};
  const bool halves = std::min(d.shape(x)[-1], d.shape(x)[-2]) > 1;
  return {x, None(), d.among({halves ? 0.5 : 1.0, 1.5, 2.0}), linear, corners};
}

/// x, amounts, mode and value.
Arguments draw_pad(Draft& d) {
  const auto mode = static_cast<PadMode>(d.between(0, 3));
  const bool constant = mode == PadMode::constant;
  const int pairs = d.between(1, 3);
  const Value x = d.pick({.elements = Elements::numbers, .min_rank = pairs, .filled = constant ? 0 : pairs});
  Shape amounts;
  for (int dim = -1; dim >= -pairs; --dim) {
    const int cropped = d.shape(x)[dim] > 1 && d.one_in(3) ? 1 : 0;
    const std::int64_t room = d.shape(x)[dim] - (mode == PadMode::reflect ? 1 : cropped);
    const int most = constant || mode == PadMode::replicate ? 2 : std::min<std::int64_t>(room, 2);
    Shape pair{d.between(0, most), d.between(0, most)};
    if (cropped > 0) pair[d.between(0, 1)] = -cropped;
    amounts = followed_by(amounts, pair);
  }
  return {x, amounts, static_cast<int>(mode), constant ? d.between(0, 2) : 0};
}

Size2d size2d(const Call& c, int i) { return {c.shape(i)[0], c.shape(i)[1]}; }
template <Tensor (*Op)(const Tensor&, Size2d, const Pool2dOptions&)>
Tensors pooled(const Call& c) {
  return {Op(c[0], size2d(c, 1), {c.has(2) ? std::optional(size2d(c, 2)) : std::nullopt, size2d(c, 3)})};
}

std::size_t workspace_of(const Call& c) { return static_cast<std::size_t>(c.integer(3)); }

Tensors call_interpolate(const Call& c) {
  InterpolateOptions options{.mode = c.flag(3) ? InterpolateMode::bilinear : InterpolateMode::nearest,
                             .align_corners = c.flag(4)};
  if (c.has(1)) options.size = size2d(c, 1);
  if (c.has(2)) options.scale_factor = c.real(2);
  return {interpolate(c[0], options)};
}

}  // namespace

std::vector<CatalogOp> image_ops() {
  using enum Kink;
  return {
      {"conv2d", draw_convolution<2>,
       HT_CALL(conv2d(c[0], c[1], c[2],
                      {size2d(c, 5), size2d(c, 6), workspace_of(c), size2d(c, 7), c.integer(4)})),
       product},
      {"conv1d", draw_convolution<1>,
       HT_CALL(conv1d(c[0], c[1], c[2],
                      {c.shape(5)[0], c.shape(6)[0], workspace_of(c), c.shape(7)[0], c.integer(4)})),
       product},
      {"conv_transpose2d", draw_conv_transpose2d,
       HT_CALL(conv_transpose2d(
           c[0], c[1], c[2],
           {size2d(c, 5), size2d(c, 6), size2d(c, 8), workspace_of(c), size2d(c, 7), c.integer(4)})),
       product},
      {"adaptive_avg_pool2d", draw_adaptive_pooling, HT_CALL(adaptive_avg_pool2d(c[0], size2d(c, 1)))},
      {"interpolate", draw_interpolate, call_interpolate},
      {"pad", draw_pad,
       HT_CALL(pad(c[0], {c.shape(1).begin(), c.shape(1).end()},
                   {static_cast<PadMode>(c.integer(2)), c.number(3)})),
       exact},
      {"max_pool2d", pooling, pooled<max_pool2d>, exact, at_repeat},
      {"avg_pool2d", pooling, pooled<avg_pool2d>},
  };
}

}  // namespace halftape::programs
