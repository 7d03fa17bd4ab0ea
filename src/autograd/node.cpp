#include "autograd/node.h"

#include <algorithm>
#include <atomic>
#include <queue>
#include <utility>

#include "core/dry.h"
#include "graph/assumptions.h"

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

std::vector<std::shared_ptr<Node>> nodes_behind(const Tensors& outputs) {
  // A node is newer than its inputs, so all the edges to it are in the heap by the time it reaches the top.
  std::priority_queue<std::pair<std::uint64_t, const Edge*>> newest;
  const auto reach = [&](const Edge& edge) {
    if (edge.node) newest.emplace(edge.node->sequence, &edge);
  };
  for (const Tensor& output : outputs) reach(output.impl().edge);
  std::vector<std::shared_ptr<Node>> nodes;
  while (!newest.empty()) {
    const std::shared_ptr<Node>& node = newest.top().second->node;
    newest.pop();
    if (!nodes.empty() && nodes.back() == node) continue;
    nodes.push_back(node);
    std::ranges::for_each(node->inputs, reach);
  }
  return nodes;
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
