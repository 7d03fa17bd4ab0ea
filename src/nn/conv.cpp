#include <halftape/nn/conv.h>

#include <string_view>

#include "core/check.h"
#include "nn/init.h"

namespace halftape::nn {
namespace {

std::int64_t per_group(std::string_view module, std::int64_t channels, std::int64_t groups) {
  check(groups > 0 && channels % groups == 0, module, ": expected a positive number of groups that divides ",
        channels, " channels, got ", groups);
  return channels / groups;
}

/// [whole, split / groups, kernel...]
Shape grouped_weight(std::string_view module, std::int64_t whole, std::int64_t split, std::int64_t groups,
                     const Shape& kernel) {
  per_group(module, whole, groups);
  return concat_shapes({whole, per_group(module, split, groups)}, kernel);
}

}  // namespace

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
               const Conv2dModuleOptions& options)
    : options_(options) {
  const Shape shape = grouped_weight("Conv2d", out_channels, in_channels, options.groups,
                                     {kernel_size.height, kernel_size.width});
  weight_ = register_parameter("weight", uniform_for(shape, shape));
  if (options.bias) bias_ = register_parameter("bias", uniform_for({out_channels}, shape));
}

Conv2d::Conv2d(Lazy, std::int64_t out_channels, Size2d kernel_size, const Conv2dModuleOptions& options)
    : options_(options) {
  per_group("LazyConv2d", out_channels, options.groups);
  weight_ = register_lazy_parameter("weight", {out_channels, -1, kernel_size.height, kernel_size.width});
  if (options.bias) bias_ = register_lazy_parameter("bias", {out_channels});
}

Tensor Conv2d::forward(const Tensor& x) {
  return conv2d(x, weight_, bias_,
                {.stride = options_.stride,
                 .padding = options_.padding,
                 .dilation = options_.dilation,
                 .groups = options_.groups});
}

Conv1d::Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
               const Conv1dModuleOptions& options)
    : options_(options) {
  const Shape shape = grouped_weight("Conv1d", out_channels, in_channels, options.groups, {kernel_size});
  weight_ = register_parameter("weight", uniform_for(shape, shape));
  if (options.bias) bias_ = register_parameter("bias", uniform_for({out_channels}, shape));
}

Tensor Conv1d::forward(const Tensor& x) {
  return conv1d(x, weight_, bias_,
                {.stride = options_.stride,
                 .padding = options_.padding,
                 .dilation = options_.dilation,
                 .groups = options_.groups});
}

ConvTranspose2d::ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
                                 const ConvTranspose2dModuleOptions& options)
    : options_(options) {
  const Shape shape = grouped_weight("ConvTranspose2d", in_channels, out_channels, options.groups,
                                     {kernel_size.height, kernel_size.width});
  weight_ = register_parameter("weight", uniform_for(shape, shape));
  if (options.bias) bias_ = register_parameter("bias", uniform_for({out_channels}, shape));
}

Tensor ConvTranspose2d::forward(const Tensor& x) {
  return conv_transpose2d(x, weight_, bias_,
                          {.stride = options_.stride,
                           .padding = options_.padding,
                           .output_padding = options_.output_padding,
                           .dilation = options_.dilation,
                           .groups = options_.groups});
}

}  // namespace halftape::nn
