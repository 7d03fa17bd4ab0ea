#include <halftape/autograd.h>
#include <halftape/backward_hook.h>

#include "autograd/backward.h"
#include "autograd/observer.h"
#include "core/check.h"
#include "core/state.h"

namespace halftape {

class BackwardHook::Observer final : public TapeObserver {
 public:
  explicit Observer(std::function<void(const BackwardStep&)> hook) : hook_(std::move(hook)) {
    check(hook_ != nullptr, "BackwardHook: expected a function to call");
  }

  void after_gradient(const Backward& pass, const std::vector<Array>& given) override {
    if (in_hook_) return;  // It has started a pass of its own.
    BackwardStep step{pass.node().name, pass.node().sequence};
    for (const Array& gradient : given) step.grad_outputs.push_back(make_tensor(gradient));
    for (int i = 0; i < std::ssize(pass.node().inputs); ++i)
      step.grad_inputs.push_back(make_tensor(pass.gradient_so_far(i)));
    const ScopedValue calling(in_hook_, true);
    const NoGrad guard;
    hook_(step);
  }

 private:
  std::function<void(const BackwardStep&)> hook_;
  bool in_hook_ = false;
};

BackwardHook::BackwardHook(std::function<void(const BackwardStep&)> hook)
    : observer_(std::make_unique<Observer>(std::move(hook))) {}
BackwardHook::~BackwardHook() = default;

}  // namespace halftape
