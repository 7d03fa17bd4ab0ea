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

/// Adds into whichever of the two nothing else can see.
Array add_gradients(const Array& a, const Array& b) {
  Array total = a.try_reuse() ? a : arrays::reuse_or_empty(b, b.dtype());
  arrays::map_into(total, fn::Add{}, {a, b});
  return total;
}

void add_to_leaf(Leaf& leaf, Array gradient) {
  if (leaf.grad.defined()) {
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
  visits_.reserve(nodes.size());
  sequences_.reserve(nodes.size());
  for (std::shared_ptr<Node>& node : nodes) {
    sequences_.push_back(node->sequence);
    visits_.push_back({std::move(node)});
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
    if (const std::size_t found = position_of(*target.node); found < visits_.size())
      visits_[found].is_target = true;
  }
  for (std::size_t i = visits_.size(); i-- > 0;) {
    current_ = i;  // Where `position_of` looks first.
    Visit& visit = visits_[i];
    const Node& node = *visit.node;
    if (fills_leaves() && node.leaf) visit.is_target = node.leaf->requires_grad;
    for (const Edge& input : node.inputs) {
      if (!wants(input)) continue;
      visit.leads_to_target = true;
      ++visits_[position_of(*input.node)].readers;
    }
  }
}

/// Refuses before any gradient has changed.
void Engine::check_can_run() const {
  bool scaled = false;
  for (const Visit& visit : visits_) {
    const Node& node = *visit.node;
    check(!visit.leads_to_target || node.gradient, "backward: an earlier pass freed what ", node.name,
          " saved; give that pass {.retain_graph = true} to walk the graph again");
    check(!visit.is_target || !node.leaf || !node.leaf->moved,
          "backward: Module::to has moved a parameter since the forward");
    scaled |= node.site && node.site->scales_loss;
  }
  const auto unscaled = [](const Visit& visit) {
    return visit.node->leaf && !visit.node->leaf->unscaled.expired();
  };
  check(!scaled || !fills_leaves() || std::ranges::none_of(visits_, unscaled),
        "backward: this would add scaled gradients to ones that LossScaler::unscale has unscaled; "
        "unscale after the last backward, and call step or update before the next");
}

bool Engine::wants(const Edge& edge) const {
  if (!edge.node) return false;
  const Visit& visit = visits_[position_of(*edge.node)];
  return visit.leads_to_target || visit.is_target;
}

bool Engine::fills_directly(const Node& node) const {
  return fills_leaves() && node.leaf && !has_hooks(node);
}

void Engine::deliver(const Edge& edge, Array gradient, Array rounded) {
  if (fills_directly(*edge.node)) return add_to_leaf(leaf_to_change(edge.node), std::move(gradient));
  Visit& visit = visits_[position_of(*edge.node)];
  visit.grads.resize(edge.node->outputs.size());
  Array& total = visit.grads[edge.output];
  visit.rounded =
      total.defined() || !rounded.defined() ? nullptr : std::make_unique<Array>(std::move(rounded));
  total = total.defined() ? add_gradients(total, gradient) : std::move(gradient);
}

Array Engine::take_pending(const Edge& edge) {
  Visit& visit = visits_[position_of(*edge.node)];
  visit.rounded.reset();
  // Gradients go straight into a leaf. That a pass is collecting them instead must not change their bits.
  return visit.grads.empty() || edge.node->leaf ? Array() : std::exchange(visit.grads[edge.output], {});
}

Array Engine::gradient_so_far(const Edge& edge) const {
  if (!wants(edge)) return {};
  if (fills_directly(*edge.node)) return edge.node->leaf->grad;
  const Visit& visit = visits_[position_of(*edge.node)];
  return visit.grads.empty() ? Array() : visit.grads[edge.output];
}

Array Engine::gradient_to_change(const Edge& edge) {
  if (!gradient_so_far(edge).defined()) return {};
  if (fills_directly(*edge.node)) {
    const Array& total = leaf_to_change(edge.node).grad;
    total.storage().mark_written();
    return total;
  }
  Visit& visit = visits_[position_of(*edge.node)];
  visit.rounded.reset();
  Array& total = visit.grads[edge.output];
  if (!total.try_reuse()) total = arrays::clone(total, total.dtype());
  return total;
}

bool Engine::may_bypass(const Node& node) const {
  const Visit& visit = visits_[position_of(node)];
  return visit.readers == 1 && visit.grads.empty() && !visit.is_target && !has_hooks(node) &&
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
  for (Visit& pending : visits_) {
    current_ = &pending - visits_.data();
    const std::size_t horizon = std::min(current_ + prefetch_nodes + 1, visits_.size());
    for (; prefetched < horizon; ++prefetched) prefetch(visits_[prefetched]);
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
  // A plan counts the calls of its outermost regions from here.
  if (!execution_state().site) ++execution_state().backward_passes;
  Observer::tell(&Observer::on_backward_end, *this);
  return results;
}

/// For a node that has had all of its gradient.
void Engine::complete(Visit& visit) const {
  if (visit.grads.empty()) return;
  if (has_hooks(*visit.node)) {
    visit.rounded.reset();
    run_hooks(*visit.node, visit.grads);
  }
  if (fills_leaves() && visit.node->leaf)
    add_to_leaf(leaf_to_change(visit.node), std::move(std::exchange(visit.grads, {})[0]));
}

void Engine::release_inputs(const Node& node) {
  for (const Edge& input : node.inputs) {
    if (!wants(input) || !input.node->leaf) continue;
    Visit& leaf = visits_[position_of(*input.node)];
    if (--leaf.readers > 0) continue;
    complete(leaf);
    Observer::tell(&Observer::on_leaf_finished, *this, *input.node);
  }
}

void Engine::prefetch(const Visit& visit) {
  if (!visit.leads_to_target || visit.node->stream.device().is_cpu()) return;
  for (const auto& slot : visit.node->saved) {
    if (slot) slot->prefetch();
  }
}

void Engine::run_node(Node& node, std::vector<Array> grads, Array rounded) {
  // One that saved nothing, such as a view, can run again. The others count as freed even if they fail.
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
    const Visits visits;
    gradient(pass);
  }
  if (frees) node.saved.clear();
  for (const auto& slot : node.saved) {
    if (slot) slot->drop_if_restorable();
  }
  if (reached) Observer::tell(&Observer::after_gradient, pass, given);
}

}  // namespace halftape
