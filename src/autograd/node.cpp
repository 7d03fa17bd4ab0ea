#include "autograd/node.h"

#include <atomic>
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

void assume_unchanged_in_capture(const std::shared_ptr<Node>& node) {
  if (active_capture == nullptr || !node->leaf || node->sequence >= active_capture->first_node) return;
  const auto state_of = [](const Leaf& leaf) { return std::pair(leaf.requires_grad, leaf.grad.defined()); };
  active_capture->assumptions.try_emplace(
      node.get(), [state_of, weak = std::weak_ptr(node), found = state_of(*node->leaf)] {
        const std::shared_ptr<Node> alive = weak.lock();
        return alive && state_of(*alive->leaf) == found;
      });
}

Leaf& leaf_to_change(const std::shared_ptr<Node>& node) {
  if (dry_state != nullptr) restore_after_dry_run(std::shared_ptr<Leaf>(node, node->leaf.get()));
  assume_unchanged_in_capture(node);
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
