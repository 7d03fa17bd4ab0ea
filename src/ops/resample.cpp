#include <halftape/ops.h>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"
#include "ops/window.h"

namespace halftape {
namespace {

Array resampled(const Array& source, const ResampleAxis& y, const ResampleAxis& x, DType dtype,
                MemoryCategory category = MemoryCategory::activations) {
  const Array planes = arrays::contiguous(source);
  Array result = Array::empty({source.size(0), source.size(1), y.results(), x.results()}, dtype,
                              source.device(), category);
  run(source.device(), ResampleSpec{planes.buffer(), result.buffer(), source.size(0) * source.size(1), y, x});
  return result;
}

Tensor resample(std::string_view name, const Tensor& images, ResampleAxis y, ResampleAxis x, DType dtype) {
  Op op(name, {images});
  op.depends_on(y.kind, y.outputs, y.step, y.shift, x.outputs, x.step, x.shift, dtype);
  Array result = resampled(array_of(images), y, x, dtype);
  y.transposed = x.transposed = true;
  return op.finish(std::move(result), [y, x](Backward& pass) {
    pass.give(0, resampled(pass.grad(), y, x, pass.input(0).dtype, pass.category(0)));
  });
}

void require_output_size(std::string_view name, Size2d size) {
  check(size.height > 0 && size.width > 0 && size.height <= (plane_limit - 1) / size.width, name,
        ": expected a result of at least one pixel and fewer than 2^30, got ", shape_of(size));
}

Size2d scaled_size(const Shape& images, Scale2d factor) {
  const auto scaled = [&](std::int64_t size, double by) {
    const double exact = static_cast<double>(size) * by;
    check(exact >= 1 && exact < plane_limit,
          "interpolate: expected a scale factor that leaves from 1 to 2^30 pixels of images ", images,
          ", got ", by);
    return static_cast<std::int64_t>(exact);
  };
  return {scaled(images[2], factor.height), scaled(images[3], factor.width)};
}

/// As in PyTorch, a factor places the outputs even where the size that it gives was rounded.
ResampleAxis interpolation_axis(std::int64_t inputs, std::int64_t outputs, const InterpolateOptions& options,
                                double Scale2d::*side) {
  const auto ratio = [](std::int64_t a, std::int64_t b) {
    return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0;
  };
  const bool linear = options.mode == InterpolateMode::bilinear;
  const bool by_factor = options.scale_factor && inputs != outputs;
  const double step = by_factor ? 1 / (*options.scale_factor).*side : ratio(inputs, outputs);
  return {.kind = linear ? ResampleAxis::Kind::linear : ResampleAxis::Kind::nearest,
          .inputs = static_cast<int>(inputs),
          .outputs = static_cast<int>(outputs),
          .step = options.align_corners ? ratio(inputs - 1, outputs - 1) : step,
          .shift = linear && !options.align_corners ? 0.5 : 0};
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  require_floating("interpolate", x.dtype());
  require_images("interpolate", x.shape());
  check(options.size.has_value() != options.scale_factor.has_value(),
        "interpolate: expected a size or a scale factor, got ", options.size ? "both" : "neither");
  check(!options.align_corners || options.mode == InterpolateMode::bilinear,
        "interpolate: expected align_corners only with the bilinear mode, got it with nearest");
  const Size2d size = options.size ? *options.size : scaled_size(x.shape(), options.scale_factor.value_or(1));
  require_output_size("interpolate", size);
  return resample("interpolate", x, interpolation_axis(x.size(2), size.height, options, &Scale2d::height),
                  interpolation_axis(x.size(3), size.width, options, &Scale2d::width),
                  fp32_under_autocast(x.dtype(), x.device()));
}

Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size) {
  constexpr std::string_view name = "adaptive_avg_pool2d";
  if (x.dim() == 3) return squeeze(adaptive_avg_pool2d(unsqueeze(x, 0), output_size), 0);
  require_floating(name, x.dtype());
  require_images(name, x.shape());
  require_output_size(name, output_size);
  // A reduction shares one long sum among many threads.
  if (output_size.height == 1 && output_size.width == 1) return mean(x, Dims{2, 3}, true);
  const auto axis = [](std::int64_t inputs, std::int64_t outputs) {
    return ResampleAxis{ResampleAxis::Kind::mean, static_cast<int>(inputs), static_cast<int>(outputs)};
  };
  return resample(name, x, axis(x.size(2), output_size.height), axis(x.size(3), output_size.width),
                  x.dtype());
}

}  // namespace halftape
