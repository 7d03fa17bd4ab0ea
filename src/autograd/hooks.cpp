#include "autograd/hooks.h"

#include <halftape/autograd.h>

#include "autograd/node.h"
#include "core/check.h"
#include "core/lasting.h"

namespace halftape {

HookHandle Tensor::register_hook(std::function<Tensor(const Tensor&)> hook) const {
  check(hook != nullptr, "register_hook: expected a function to call");
  check(requires_grad(), "register_hook: this tensor does not require a gradient");
  Node& node = *impl().edge.node;
  const std::optional<Replay>& replay = execution_state().replay;
  if (replay && node.sequence < replay->first_node) return {};  // The forward has registered it already.

  // Only a leaf outlasts a step.
  const auto will_change = [lasts = is_leaf()](const std::shared_ptr<GradientHooks>& hooks) {
    if (lasts) note_change(hooks);
    if (lasts) hooks->revision.advance();
  };
  if (!node.hooks) node.hooks = std::make_shared<GradientHooks>();
  const auto added =
      std::make_shared<GradientHooks::Hook>(GradientHooks::Hook{impl().edge.output, std::move(hook)});
  will_change(node.hooks);
  node.hooks->list.push_back(added);
  return HookHandle([hooks = std::weak_ptr(node.hooks), hook = std::weak_ptr(added), will_change] {
    const std::shared_ptr<GradientHooks> alive = hooks.lock();
    if (!alive || hook.expired()) return;
    will_change(alive);
    std::erase(alive->list, hook.lock());
  });
}

bool has_hooks(const Node& node) { return node.hooks && !node.hooks->list.empty(); }

void run_hooks(const Node& node, std::vector<Array>& grads) {
  const NoGrad guard;
  for (const auto& hook : std::vector(node.hooks->list)) {  // A copy, since a hook may remove itself.
    Array& grad = grads[hook->output];
    if (!grad.defined()) continue;
    const std::uint64_t version = grad.storage().version();
    const Tensor replacement = hook->function(make_tensor(grad));
    check(grad.storage().version() == version, "backward: a hook wrote to the gradient of a ", grad.shape(),
          " tensor, which others may share; return a new tensor instead");
    if (!replacement.defined()) continue;
    check(replacement.shape() == grad.shape() && replacement.dtype() == grad.dtype() &&
              replacement.device() == grad.device(),
          "backward: expected a hook to return ", grad.dtype(), ' ', grad.shape(), " on ", grad.device(),
          ", got ", replacement.dtype(), ' ', replacement.shape(), " on ", replacement.device());
    grad = array_of(replacement);
  }
}

}  // namespace halftape
