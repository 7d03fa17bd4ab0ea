#include <halftape/nn/conv.h>

#include "nn/init.h"

namespace halftape::nn {

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
               const Conv2dModuleOptions& options)
    : options_(options) {
  const Shape shape{out_channels, in_channels, kernel_size.height, kernel_size.width};
  weight_ = register_parameter("weight", uniform_for(shape, shape));
  if (options.bias) bias_ = register_parameter("bias", uniform_for({out_channels}, shape));
}

Conv2d::Conv2d(Lazy, std::int64_t out_channels, Size2d kernel_size, const Conv2dModuleOptions& options)
    : options_(options) {
  weight_ = register_lazy_parameter("weight", {out_channels, -1, kernel_size.height, kernel_size.width});
  if (options.bias) bias_ = register_lazy_parameter("bias", {out_channels});
}

Tensor Conv2d::forward(const Tensor& x) {
  return conv2d(x, weight_, bias_, {.stride = options_.stride, .padding = options_.padding});
}

}  // namespace halftape::nn
