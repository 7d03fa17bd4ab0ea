#include <halftape/autograd.h>
#include <halftape/backward_hook.h>

#include "array/arguments.h"
#include "autograd/backward.h"
#include "core/check.h"
#include "core/observer.h"
#include "core/state.h"

namespace halftape {

class BackwardHook::Observer final : public halftape::Observer {
 public:
  explicit Observer(std::function<void(const BackwardStep&)> function)
      : halftape::Observer({.values = true}), hook_(std::make_shared<Hook>(Hook{std::move(function)})) {
    check(hook_->function != nullptr, "BackwardHook: expected a function to call");
  }

  void after_gradient(const Backward& pass, const Arguments& given) override {
    const std::shared_ptr<Hook> hook = hook_;  // It may end its own guard, and so this.
    if (hook->running) return;                 // It has started a pass of its own.
    BackwardStep step{pass.node().name, pass.node().sequence};
    for (const Array& gradient : given.arrays) step.grad_outputs.push_back(make_tensor(gradient));
    for (int i = 0; i < std::ssize(pass.node().inputs); ++i)
      step.grad_inputs.push_back(make_tensor(pass.gradient_so_far(i)));
    const ScopedValue running(hook->running, true);
    const NoGrad guard;
    hook->function(step);
  }

 private:
  struct Hook {
    std::function<void(const BackwardStep&)> function;
    bool running = false;
  };

  std::shared_ptr<Hook> hook_;
};

BackwardHook::BackwardHook(std::function<void(const BackwardStep&)> hook)
    : observer_(std::make_unique<Observer>(std::move(hook))) {}
BackwardHook::~BackwardHook() = default;

}  // namespace halftape
