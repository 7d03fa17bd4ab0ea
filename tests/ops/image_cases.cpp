#include "ops/op_cases.h"

namespace halftape {

std::vector<OpCase> image_cases() {
  using enum PadMode;
  using enum InterpolateMode;
  return {
      {"conv2d_dilated",
       OP(conv2d(x[0], x[1], {}, {.stride = {2, 1}, .padding = {1, 2}, .dilation = {3, 2}}))},
      {"conv2d_grouped", OP(conv2d(x[0], x[1], x[2], {.groups = 2}))},
      {"conv2d_depthwise",
       OP(conv2d(x[0], x[1], x[2], {.stride = {1, 2}, .padding = 1, .dilation = {2, 1}, .groups = 2}))},
      {"conv1d", OP(conv1d(x[0], x[1], x[2], {.stride = 2, .padding = 1, .dilation = 3, .groups = 2}))},
      {"conv1d_unbatched", OP(conv1d(x[0], x[1]))},
      {"conv_transpose2d", OP(conv_transpose2d(x[0], x[1], x[2], {.stride = 2}))},
      {"conv_transpose2d_spread", OP(conv_transpose2d(x[0], x[1], x[2],
                                                      {.stride = {3, 1},
                                                       .padding = {1, 0},
                                                       .output_padding = {2, 1},
                                                       .dilation = {1, 2},
                                                       .groups = 2}))},
      {"adaptive_avg_pool2d", OP(adaptive_avg_pool2d(x[0], {3, 4}))},
      {"adaptive_avg_pool2d_global", OP(adaptive_avg_pool2d(x[0], 1))},
      {"nearest_size", OP(interpolate(x[0], {.size = Size2d{2, 7}}))},
      {"nearest_factor", OP(interpolate(x[0], {.scale_factor = Scale2d{1.7, 2}}))},
      {"bilinear_size", OP(interpolate(x[0], {.size = Size2d{2, 7}, .mode = bilinear}))},
      {"bilinear_factor", OP(interpolate(x[0], {.scale_factor = Scale2d{1.7, 0.6}, .mode = bilinear}))},
      {"bilinear_corners",
       OP(interpolate(x[0], {.size = Size2d{5, 1}, .mode = bilinear, .align_corners = true}))},
      {"pad_constant", OP(pad(x[0], {2, -1, 0, 1, -1, 1}, {.value = 1.5}))},
      {"pad_reflect", OP(pad(x[0], {2, 1, 0, 1, 1, 0}, {reflect}))},
      {"pad_replicate", OP(pad(x[0], {2, 1, 0, 1, 1, 0}, {replicate}))},
      {"pad_circular", OP(pad(x[0], {2, 1, 0, 1, 1, 0}, {circular}))},
      {"pad_reflect_cropping", OP(pad(x[0], {-1, 3, 1, -1}, {reflect}))},
      {"pad_replicate_cropping", OP(pad(x[0], {-1, 3, 1, -1}, {replicate}))},
      {"pad_circular_cropping", OP(pad(x[0], {-1, 3, 1, -1}, {circular}))},
  };
}

}  // namespace halftape
