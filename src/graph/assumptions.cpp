#include "graph/assumptions.h"

#include <tuple>

#include "core/capture.h"

namespace halftape {

void assume_leaf_unchanged(const std::shared_ptr<Node>& node) {
  if (active_capture == nullptr || !node->leaf || node->sequence >= active_capture->first_node) return;
  // A launch moves no handles, so the leaf must already be both as the step found it and as it left it.
  const auto state_of = [weak = std::weak_ptr(node)] {
    const std::shared_ptr<Node> alive = weak.lock();
    const Leaf leaf = alive ? *alive->leaf : Leaf{false, {}, {}};
    return std::tuple(leaf.requires_grad, leaf.grad.defined(),
                      leaf.grad.defined() ? leaf.grad.storage().id() : 0);
  };
  active_capture->assumptions.try_emplace(node.get(), [state_of, found = state_of()] {
    const auto left = state_of();
    const bool repeats = std::get<0>(left) == std::get<0>(found) && std::get<1>(left) == std::get<1>(found);
    return [state_of, left, repeats] { return repeats && state_of() == left; };
  });
}

void assume_unchanged_in_capture(const Tensor& tensor) {
  if (active_capture == nullptr) return;
  TensorImpl& impl = tensor.impl();
  if (impl.edge.node) return assume_leaf_unchanged(impl.edge.node);
  if (impl.array.storage().id() >= active_capture->first_storage) return;
  active_capture->assumptions.try_emplace(&impl, [weak = impl.weak_from_this()] {
    return [weak] {
      const std::shared_ptr<TensorImpl> alive = weak.lock();
      return !alive || !alive->edge.node;
    };
  });
}

}  // namespace halftape
