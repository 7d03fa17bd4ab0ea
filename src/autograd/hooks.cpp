#include "autograd/hooks.h"

#include <halftape/autograd.h>
#include <halftape/checkpoint.h>

#include "autograd/node.h"
#include "core/capture.h"
#include "core/check.h"

namespace halftape {

HookHandle Tensor::register_hook(std::function<Tensor(const Tensor&)> hook) const {
  check(hook != nullptr, "register_hook: expected a function to call");
  check(requires_grad(), "register_hook: this tensor does not require a gradient");
  // The forward has registered it already, perhaps on this very tensor.
  if (is_recomputing()) return {};

  Node& node = *impl().edge.node;
  if (!node.hooks) node.hooks = std::make_shared<GradientHooks>();
  const auto added =
      std::make_shared<GradientHooks::Hook>(GradientHooks::Hook{impl().edge.output, std::move(hook)});
  node.hooks->list.push_back(added);
  // Only a leaf outlasts a step, and so a graph that was captured from one.
  const bool lasts = is_leaf();
  if (lasts) note_settings_changed();
  return HookHandle([hooks = std::weak_ptr(node.hooks), hook = std::weak_ptr(added), lasts] {
    const std::shared_ptr<GradientHooks> alive = hooks.lock();
    if (alive && std::erase(alive->list, hook.lock()) > 0 && lasts) note_settings_changed();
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
