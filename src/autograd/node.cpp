#include "autograd/node.h"

#include <algorithm>
#include <atomic>
#include <queue>
#include <utility>

#include "core/lasting.h"

namespace halftape {
namespace {

std::atomic<std::uint64_t> nodes_made = 0;

}  // namespace

Node::Node(std::string_view op) : name(op), sequence(nodes_made++), site(execution_state().site) {}

Node::~Node() {
  // The outermost destructor takes over the inputs that would die with the nodes inside it.
  thread_local std::vector<std::shared_ptr<Node>>* orphans = nullptr;
  std::vector<std::shared_ptr<Node>> mine;
  for (Edge& input : inputs) {
    if (input.node.use_count() == 1)
      (orphans != nullptr ? *orphans : mine).push_back(std::move(input.node));
    else
      input.node.reset();
  }
  if (mine.empty()) return;
  const ScopedValue adopting(orphans, &mine);
  while (!mine.empty()) {
    const std::shared_ptr<Node> next = std::move(mine.back());
    mine.pop_back();
  }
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

const Array& sharded_gradient(Leaf& leaf, const TensorMeta& meta) {
  if (!leaf.grad.defined())
    leaf.grad = Array::zeros_in_shards(*leaf.sharding, meta.shape, meta.dtype, meta.device,
                                       MemoryCategory::gradients);
  return leaf.grad;
}

Leaf& leaf_to_change(const std::shared_ptr<Node>& node) {
  if (Observer::any()) note_change(std::shared_ptr<Leaf>(node, node->leaf.get()));
  Observer::tell(&Observer::before_leaf_change, node);
  return *node->leaf;
}

TensorImpl& tensor_to_change(const Tensor& tensor) {
  TensorImpl& impl = tensor.impl();
  // A snapshot would keep values of this very dry run alive, and so count them for too long.
  if (!impl.array.storage().is_in(*Pool::of(tensor.device()))) note_change(impl.shared_from_this());
  return impl;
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
