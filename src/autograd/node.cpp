#include "autograd/node.h"

#include <atomic>
#include <tuple>
#include <utility>

#include "core/capture.h"
#include "core/dry.h"

namespace halftape {
namespace {

std::atomic<std::uint64_t> nodes_made = 0;

/// Deleting a node releases its inputs. They queue up here rather than nest on the stack.
void delete_without_recursion(Node* node) {
  thread_local Node* queue = nullptr;
  thread_local bool draining = false;
  node->next_to_delete = std::exchange(queue, node);
  if (std::exchange(draining, true)) return;
  while (queue != nullptr) delete std::exchange(queue, queue->next_to_delete);
  draining = false;
}

}  // namespace

std::shared_ptr<Node> Node::make(std::string_view name) {
  std::shared_ptr<Node> node(new Node, delete_without_recursion);
  node->name = name;
  node->sequence = nodes_made++;
  node->module = execution_state().module;
  return node;
}

std::uint64_t Node::next_sequence() { return nodes_made; }

namespace {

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

}  // namespace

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

Leaf& leaf_to_change(const std::shared_ptr<Node>& node) {
  if (dry_state != nullptr) restore_after_dry_run(std::shared_ptr<Leaf>(node, node->leaf.get()));
  assume_leaf_unchanged(node);
  return *node->leaf;
}

bool Edge::requires_grad() const { return node && (!node->leaf || node->leaf->requires_grad); }

const TensorMeta& Edge::meta() const { return node->outputs[output]; }

Tensor make_tensor(Array array, Edge edge) {
  if (!array.defined()) return {};
  auto impl = std::make_shared<TensorImpl>();
  impl->array = std::move(array);
  impl->edge = std::move(edge);
  return Tensor(std::move(impl));
}

}  // namespace halftape
