#include "autograd/engine.h"

#include <algorithm>
#include <utility>

#include "array/arguments.h"
#include "autograd/backward.h"
#include "autograd/hooks.h"
#include "autograd/site.h"
#include "autograd/stream_relay.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/observer.h"

namespace halftape {
namespace {

/// Returns a + b. The sum overwrites one of the two if no other array shares its memory.
Array add_gradients(const Array& a, const Array& b) {
  Array total = a.try_reuse() ? a : arrays::reuse_or_empty(b, b.dtype());
  arrays::map_into(total, fn::Add{}, {a, b});
  return total;
}

void add_to_leaf(Leaf& leaf, Array gradient) {
  if (leaf.sharding) {
    // While gradients are being made, a store to one in shards adds up what every rank stores.
    const ScopedValue adding(execution_state().making_gradients, true);
    arrays::copy(sharded_gradient(leaf, TensorMeta::of(gradient)), gradient);
    leaf.grad.storage().mark_written();
  } else if (leaf.grad.defined()) {
    arrays::map_into(leaf.grad, fn::Add{}, {leaf.grad, gradient});
    leaf.grad.storage().mark_written();
  } else if (gradient.is_away() && gradient.is_contiguous() && gradient.shared_storage().use_count() == 1) {
    leaf.grad = std::move(gradient);
  } else if (leaf.gradient_home == Home::device && gradient.try_reuse()) {
    gradient.storage().set_category(MemoryCategory::gradients);
    leaf.grad = std::move(gradient);
  } else {
    const BornAway at_home(leaf.gradient_home, MemoryCategory::gradients, gradient.device());
    leaf.grad = arrays::clone(gradient, gradient.dtype(), MemoryCategory::gradients);
  }
}

}  // namespace

Engine::Engine(const Tensors& outputs, std::optional<std::vector<Edge>> targets, bool retain_graph)
    : targets_(std::move(targets)), retain_graph_(retain_graph) {
  std::vector<std::shared_ptr<Node>> nodes = nodes_behind(outputs);
  tasks_.reserve(nodes.size());
  sequences_.reserve(nodes.size());
  for (std::shared_ptr<Node>& node : nodes) {
    sequences_.push_back(node->sequence);
    tasks_.push_back({std::move(node)});
  }
  mark_paths_to_targets();
  check_can_run();
}

std::size_t Engine::position_of(const Node& node) const {
  const std::size_t next = current_ + 1;
  if (next < sequences_.size() && sequences_[next] == node.sequence) return next;
  const auto found = std::ranges::lower_bound(sequences_, node.sequence, std::greater());
  return found != sequences_.end() && *found == node.sequence ? found - sequences_.begin()
                                                              : sequences_.size();
}

void Engine::mark_paths_to_targets() {
  for (const Edge& target : targets_.value_or(std::vector<Edge>())) {
    if (const std::size_t found = position_of(*target.node); found < tasks_.size())
      tasks_[found].is_target = true;
  }
  for (std::size_t i = tasks_.size(); i-- > 0;) {
    current_ = i;  // Where `position_of` looks first.
    Task& task = tasks_[i];
    const Node& node = *task.node;
    if (fills_leaves() && node.leaf) task.is_target = node.leaf->requires_grad;
    for (const Edge& input : node.inputs) {
      if (!wants(input)) continue;
      task.leads_to_target = true;
      ++tasks_[position_of(*input.node)].readers;
    }
  }
}

/// Makes all checks before the pass starts, so that an error leaves every gradient as it was.
void Engine::check_can_run() const {
  bool scaled = false;
  for (const Task& task : tasks_) {
    const Node& node = *task.node;
    check(!task.leads_to_target || node.gradient, "backward: an earlier pass freed what ", node.name,
          " saved; give that pass {.retain_graph = true} to walk the graph again");
    check(!task.is_target || !node.leaf || !node.leaf->moved,
          "backward: Module::to has moved a parameter since the forward");
    scaled |= node.site && node.site->scales_loss;
  }
  const auto unscaled = [](const Task& task) {
    return task.node->leaf && !task.node->leaf->unscaled.expired();
  };
  check(!scaled || !fills_leaves() || std::ranges::none_of(tasks_, unscaled),
        "backward: this would add scaled gradients to ones that LossScaler::unscale has unscaled; "
        "unscale after the last backward, and call step or update before the next");
}

bool Engine::wants(const Edge& edge) const {
  if (!edge.node) return false;
  const Task& task = tasks_[position_of(*edge.node)];
  return task.leads_to_target || task.is_target;
}

bool Engine::fills_directly(const Node& node) const {
  return fills_leaves() && node.leaf && !has_hooks(node);
}

void Engine::deliver(const Edge& edge, Array gradient, Array rounded) {
  if (fills_directly(*edge.node)) return add_to_leaf(leaf_to_change(edge.node), std::move(gradient));
  Task& task = tasks_[position_of(*edge.node)];
  task.grads.resize(edge.node->outputs.size());
  Array& total = task.grads[edge.output];
  task.rounded =
      total.defined() || !rounded.defined() ? nullptr : std::make_unique<Array>(std::move(rounded));
  total = total.defined() ? add_gradients(total, gradient) : std::move(gradient);
}

Array Engine::take_pending(const Edge& edge) {
  Task& task = tasks_[position_of(*edge.node)];
  task.rounded.reset();
  // `backward` adds to a leaf at once, so nothing is pending there. `grad` must sum in the same way, to give
  // the same bits.
  return task.grads.empty() || edge.node->leaf ? Array() : std::exchange(task.grads[edge.output], {});
}

Array Engine::gradient_so_far(const Edge& edge) const {
  if (!wants(edge)) return {};
  if (fills_directly(*edge.node)) return edge.node->leaf->grad;
  const Task& task = tasks_[position_of(*edge.node)];
  return task.grads.empty() ? Array() : task.grads[edge.output];
}

Array Engine::gradient_to_change(const Edge& edge) {
  if (!gradient_so_far(edge).defined()) return {};
  if (fills_directly(*edge.node)) {
    const Array& total = leaf_to_change(edge.node).grad;
    total.storage().mark_written();
    return total;
  }
  Task& task = tasks_[position_of(*edge.node)];
  task.rounded.reset();
  Array& total = task.grads[edge.output];
  if (!total.try_reuse()) total = arrays::clone(total, total.dtype());
  return total;
}

bool Engine::may_bypass(const Node& node) const {
  const Task& task = tasks_[position_of(node)];
  return task.readers == 1 && task.grads.empty() && !task.is_target && !has_hooks(node) &&
         !Observer::any_needs(&ObserverNeeds::values);
}

std::vector<Array> Engine::run(const Tensors& outputs, std::vector<Array> seeds) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (wants(outputs[i].impl().edge)) deliver(outputs[i].impl().edge, std::move(seeds[i]));
  }

  std::vector<Array> results(targets_ ? targets_->size() : 0);
  Observer::tell(&Observer::on_backward_start, *this);
  StreamRelay streams;
  std::size_t prefetched = 0;
  for (Task& pending : tasks_) {
    current_ = &pending - tasks_.data();
    const std::size_t horizon = std::min(current_ + prefetch_nodes + 1, tasks_.size());
    for (; prefetched < horizon; ++prefetched) prefetch(tasks_[prefetched]);
    complete(pending);
    const std::shared_ptr<Node> node = std::move(pending.node);
    std::vector<Array> grads = std::move(pending.grads);
    Array rounded = pending.rounded ? std::move(*pending.rounded) : Array();
    for (std::size_t i = 0; pending.is_target && !grads.empty() && i < results.size(); ++i) {
      if ((*targets_)[i].node == node) results[i] = grads[(*targets_)[i].output];
    }
    if (!pending.leads_to_target) continue;
    streams.continue_on(node->stream);
    run_node(*node, std::move(grads), std::move(rounded));
    if (Observer::any_needs(&ObserverNeeds::finished_leaves)) release_inputs(*node);
  }
  // A plan numbers the calls of outermost regions from the last backward pass, so micro-batches share
  // choices.
  if (!execution_state().site) ++execution_state().backward_passes;
  Observer::tell(&Observer::on_backward_end, *this);
  return results;
}

/// Once all of a node's gradient has arrived: runs its hooks, and for a leaf adds the result to `grad()`.
void Engine::complete(Task& task) const {
  if (task.grads.empty()) return;
  if (has_hooks(*task.node)) {
    task.rounded.reset();
    run_hooks(*task.node, task.grads);
  }
  if (fills_leaves() && task.node->leaf)
    add_to_leaf(leaf_to_change(task.node), std::move(std::exchange(task.grads, {})[0]));
}

void Engine::release_inputs(const Node& node) {
  for (const Edge& input : node.inputs) {
    if (!wants(input) || !input.node->leaf) continue;
    Task& leaf = tasks_[position_of(*input.node)];
    if (--leaf.readers > 0) continue;
    complete(leaf);
    Observer::tell(&Observer::on_leaf_finished, *this, *input.node);
  }
}

void Engine::prefetch(const Task& task) {
  if (!task.leads_to_target || task.node->stream.device().is_cpu()) return;
  for (const auto& slot : task.node->saved) {
    if (slot) slot->prefetch();
  }
}

void Engine::run_node(Node& node, std::vector<Array> grads, Array rounded) {
  // The gradient function frees the slots as it reads them, so it can run only once. It is taken out of the
  // node first, in case it throws half way. A node that saved nothing, such as a view, keeps its function.
  const bool frees =
      !retain_graph_ && std::ranges::any_of(node.saved, [](const auto& slot) { return slot != nullptr; });
  const auto gradient = frees ? std::exchange(node.gradient, nullptr) : node.gradient;
  check(gradient != nullptr, "backward: a nested pass freed what ", node.name, " saved");
  const bool reached = !grads.empty();
  const Arguments given{Observer::any_needs(&ObserverNeeds::values) ? grads : std::vector<Array>()};
  Backward pass(*this, node, std::move(grads), std::move(rounded));
  if (reached) {
    Observer::tell(&Observer::before_gradient, pass);
    const ScopedValue making(execution_state().making_gradients, true);
    const Visits visits;  // What the gradient function brings to the device goes home when it ends.
    gradient(pass);
  }
  if (frees) node.saved.clear();
  for (const auto& slot : node.saved) {
    if (slot) slot->drop_if_restorable();
  }
  if (reached) Observer::tell(&Observer::after_gradient, pass, given);
}

}  // namespace halftape
