#include "random/custom_functions.h"

#include <halftape/autograd.h>
#include <halftape/factories.h>
#include <halftape/ops.h>

namespace halftape::programs {

Tensors custom_square(const Call& call) {
  const auto forward = [](ForwardContext& context, const Tensors& in) {
    const Tensor slope = zeros_like(in[0]);
    context.save_for_backward({slope});
    slope.copy_(in[0] * 2);
    return Tensors{in[0] * in[0]};
  };
  const auto backward = [](const BackwardContext& context, const Tensors& grads) {
    return Tensors{grads[0] * context.saved_tensors()[0]};
  };
  return Function{"custom_square", forward, backward}(call.tensors);
}

Tensors custom_product(const Call& call) {
  const auto forward = [](ForwardContext& context, const Tensors& in) {
    context.save_for_backward(in);
    return Tensors{in[0] * in[1]};
  };
  const auto backward = [](const BackwardContext& context, const Tensors& grads) {
    const Tensor of_second = grads[0] * context.saved_tensors()[0];
    return Tensors{grads[0].mul_(context.saved_tensors()[1]), of_second};
  };
  return Function{"custom_product", forward, backward}(call.tensors);
}

Tensors custom_sum(const Call& call) {
  const auto forward = [](ForwardContext&, const Tensors& in) { return Tensors{in[0] + in[1]}; };
  const auto backward = [](const BackwardContext&, const Tensors& grads) {
    return Tensors{grads[0], grads[0]};
  };
  return Function{"custom_sum", forward, backward}(call.tensors);
}

}  // namespace halftape::programs
