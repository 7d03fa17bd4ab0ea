#include <halftape/error.h>
#include <halftape/ops.h>
#include <halftape/optim.h>

// Written on the public interface alone, as a user's optimiser is.

namespace halftape::optim {
namespace {

Rule lion(double beta1, double beta2) {
  if (!(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1)) throw Error("Lion: expected betas in [0, 1)");
  return {"Lion", {{"momentum"}}, [=](Update& now) {
            const Tensor& momentum = now.state.at("momentum");
            const Tensor direction = sign((beta1 * momentum).add_((1 - beta1) * now.grad));
            now.weight.mul_(1 - now.lr * now.weight_decay).sub_(direction.mul_(now.lr));
            momentum.mul_(beta2).add_(now.grad.mul_(1 - beta2));
          }};
}

}  // namespace

Lion::Lion(const std::vector<ParamGroup>& groups, const LionOptions& options)
    : Optimizer(
          lion(options.beta1, options.beta2), groups,
          {options.lr, options.weight_decay, options.max_grad_norm, options.schedule, options.state_dtype}) {}

}  // namespace halftape::optim
