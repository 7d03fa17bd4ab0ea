#include "graph/assumptions.h"

#include <tuple>

#include "autograd/hooks.h"
#include "core/capture.h"
#include "core/lasting.h"

namespace halftape {

void Assumptions::before_leaf_change(const std::shared_ptr<Node>& node) {
  if (!node->leaf || node->sequence >= first_node_) return;
  if (node->hooks) on_read(node->hooks->revision);
  const auto state_of = [weak = std::weak_ptr(node)] {
    const std::shared_ptr<Node> alive = weak.lock();
    if (!alive) return std::pair(std::tuple(false, false, false, false), std::uint64_t{0});
    const Leaf& leaf = *alive->leaf;
    return std::pair(std::tuple(leaf.requires_grad, leaf.grad.defined(), leaf.moved, has_hooks(*alive)),
                     leaf.grad.defined() ? leaf.grad.storage().id() : 0);
  };
  // A launch moves no handles, so the leaf must already be both as the step found it and as it left it.
  tensors_.try_emplace(node.get(), [state_of, found = state_of()] {
    return [state_of, found, left = state_of()] { return left.first == found.first && state_of() == left; };
  });
}

void Assumptions::on_input(const Tensor& tensor) {
  TensorImpl& impl = tensor.impl();
  if (impl.edge.node) before_leaf_change(impl.edge.node);
  const std::uint64_t storage = impl.array.storage().id();
  if (storage >= first_storage_) return;
  tensors_.try_emplace(&impl, [weak = impl.weak_from_this(), storage, node = impl.edge.node.get()] {
    return [=] {
      const std::shared_ptr<TensorImpl> alive = weak.lock();
      return !alive || (alive->edge.node.get() == node && alive->array.storage().id() == storage);
    };
  });
}

void Assumptions::on_read(const Revision& revision) {
  if (settings_.contains(revision.identity())) return;
  settings_[revision.identity()] = [revision, seen = revision.number()] { return revision.number() == seen; };
}

void Assumptions::on_host_value(std::string_view what) { interrupt_capture(what); }

std::vector<Assumptions::Test> Assumptions::tests_of_tensors() const {
  std::vector<Test> tests;
  for (const auto& entry : tensors_) tests.push_back(entry.second());
  return tests;
}

}  // namespace halftape
