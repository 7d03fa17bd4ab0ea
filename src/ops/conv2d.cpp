#include <halftape/ops.h>

#include <algorithm>
#include <utility>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/convolver.h"
#include "ops/dtypes.h"
#include "ops/op.h"
#include "ops/window.h"

namespace halftape {
namespace {

enum ConvInput { conv_x, conv_weight, conv_bias };

/// A transposed convolution is the same one run the other way, from its output to its images.
struct ConvCall {
  Convolver convolver;
  bool transposed;

  void backward(Backward& pass) const {
    const Array grad = arrays::contiguous(std::exchange(pass.grad(), {}));
    if (pass.needs(conv_weight)) {
      pass.add_into(conv_weight, compute_dtype(grad.dtype()), [&](const Array& total) {
        const Array x = pass.saved(0);
        convolver.add_to_filters(total, transposed ? grad : x, transposed ? x : grad);
      });
    }
    if (pass.needs(conv_bias)) {
      const Array by_image = arrays::reduce(
          ReduceSpec::Kind::sum, grad, grad.rank() == 4 ? Dims{2, 3} : Dims{2}, compute_dtype(grad.dtype()));
      pass.give(conv_bias, arrays::reshape(by_image, {grad.size(0), grad.size(1)}));
    }
    if (pass.needs(conv_x)) {
      const TensorMeta& meta = pass.input(conv_x);
      Array grad_x = Array::empty(meta.shape, meta.dtype, meta.device, pass.category(conv_x));
      if (transposed)
        convolver.write_out(grad_x, grad, pass.saved(1), {});
      else
        convolver.write_images(grad_x, grad, pass.saved(1), {});
      pass.give(conv_x, std::move(grad_x));
    }
  }
};

Tensor convolve(std::string_view name, const Tensor& x, const Tensor& weight, const Tensor& bias,
                const Window& window, std::int64_t groups, std::size_t workspace_bytes, const Shape& shape,
                bool transposed = false) {
  check(weight.size(0) % groups == 0, name, ": expected a weight whose first size ", groups,
        " groups divide, got ", weight.shape());
  if (bias.defined())
    check(bias.shape() == Shape{shape[1]}, name, ": expected a bias [", shape[1], "], got ", bias.shape());
  const ConvSpec sizes{.batch = x.size(0),
                       .groups = groups,
                       .channels = weight.size(1),
                       .filter_count = weight.size(0) / groups,
                       .window = window};
  const ConvCall call{{sizes, workspace_bytes}, transposed};

  Op op(name, {x, weight, bias});
  op.depends_on(window.y.stride, window.y.padding, window.y.dilation, window.x.stride, window.x.padding,
                window.x.dilation, shape, groups, workspace_bytes);
  const DType dtype = half_under_autocast(name, {x, weight, bias});
  const Array input = arrays::contiguous(op.operand(x, dtype));
  const Array filters = arrays::contiguous(op.operand(weight, dtype));
  op.save_if(op.needs_grad(conv_weight), input);
  op.save_if(op.needs_grad(conv_x), filters);
  const Array offsets = bias.defined() ? arrays::contiguous(op.operand(bias, dtype)) : Array();
  Array result = Array::empty(shape, dtype, x.device());
  if (transposed)
    call.convolver.write_images(result, input, filters, offsets);
  else
    call.convolver.write_out(result, input, filters, offsets);
  return op.finish(std::move(result), [call](Backward& pass) { call.backward(pass); });
}

void require_groups(std::string_view name, std::int64_t groups) {
  check(groups > 0 && groups < plane_limit, name, ": expected a positive number of groups under 2^30, got ",
        groups);
}

/// Whether the channels of `x` are `groups` times those of `weight`.
bool feeds_groups(const Tensor& x, const Tensor& weight, std::int64_t groups) {
  return x.size(1) % groups == 0 && x.size(1) / groups == weight.size(1);
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  if (x.dim() == 3) return squeeze(conv2d(unsqueeze(x, 0), weight, bias, options), 0);
  require_groups("conv2d", options.groups);
  check(x.dim() == 4 && weight.dim() == 4 && feeds_groups(x, weight, options.groups),
        "conv2d: expected x [batch, in, height, width] and weight [out, in / ", options.groups,
        ", height, width], got ", x.shape(), " and ", weight.shape());
  const Window window =
      checked_window("conv2d", x.shape(),
                     {{weight.size(2), weight.size(3)}, options.stride, options.padding, options.dilation});
  return convolve("conv2d", x, weight, bias, window, options.groups, options.workspace_bytes,
                  {x.size(0), weight.size(0), window.y.outputs, window.x.outputs});
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv1dOptions& options) {
  if (x.dim() == 2) return squeeze(conv1d(unsqueeze(x, 0), weight, bias, options), 0);
  require_groups("conv1d", options.groups);
  check(x.dim() == 3 && weight.dim() == 3 && feeds_groups(x, weight, options.groups),
        "conv1d: expected x [batch, in, length] and weight [out, in / ", options.groups, ", length], got ",
        x.shape(), " and ", weight.shape());
  const double span = static_cast<double>(weight.size(2) - 1) * static_cast<double>(options.dilation) + 1;
  check(span <= static_cast<double>(x.size(2)) + 2 * static_cast<double>(options.padding),
        "conv1d: a kernel of ", weight.size(2), " does not fit a length of ", x.size(2), " with padding ",
        options.padding, " and dilation ", options.dilation);
  // As a column, since the workspace is bounded by taking a few rows at a time.
  const Window window =
      checked_window("conv1d", concat_shapes(x.shape(), {1}),
                     {{weight.size(2), 1}, {options.stride, 1}, {options.padding, 0}, {options.dilation, 1}});
  return convolve("conv1d", x, weight, bias, window, options.groups, options.workspace_bytes,
                  {x.size(0), weight.size(0), window.y.outputs});
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  constexpr std::string_view name = "conv_transpose2d";
  if (x.dim() == 3) return squeeze(conv_transpose2d(unsqueeze(x, 0), weight, bias, options), 0);
  check(x.dim() == 4 && weight.dim() == 4 && x.size(1) == weight.size(0), name,
        ": expected x [batch, in, height, width] and weight [in, out / groups, height, width], got ",
        x.shape(), " and ", weight.shape());
  require_groups(name, options.groups);
  const Sliding sliding{{weight.size(2), weight.size(3)}, options.stride, options.padding, options.dilation};
  require_images(name, x.shape());
  sliding.require_valid(name);
  const auto spread = [&](std::int64_t size, std::int64_t Size2d::*side) {
    const std::int64_t extra = options.output_padding.*side;
    check(extra >= 0 && extra < std::max(sliding.stride.*side, sliding.dilation.*side), name,
          ": expected an output padding from 0 to below the stride or the dilation, got ",
          shape_of(options.output_padding));
    const std::int64_t whole =
        (size - 1) * sliding.stride.*side + (sliding.kernel.*side - 1) * sliding.dilation.*side + 1 + extra;
    check(whole > 2 * sliding.padding.*side, name, ": a padding of ", shape_of(sliding.padding),
          " leaves nothing of images ", x.shape());
    return whole - 2 * sliding.padding.*side;
  };
  const Shape shape{x.size(0), weight.size(1) * options.groups, spread(x.size(2), &Size2d::height),
                    spread(x.size(3), &Size2d::width)};
  Window window = checked_window(name, shape, sliding);
  // Output padding can make room for more windows than `x` has pixels.
  window.y.outputs = static_cast<int>(x.size(2));
  window.x.outputs = static_cast<int>(x.size(3));
  return convolve(name, x, weight, bias, window, options.groups, options.workspace_bytes, shape, true);
}

}  // namespace halftape
