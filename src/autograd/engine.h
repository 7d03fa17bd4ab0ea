#pragma once

#include <halftape/autograd.h>

#include <memory>
#include <optional>
#include <vector>

#include "autograd/node.h"

namespace halftape {

/// Backward starts fetching an offloaded tensor this many nodes before it is needed. That is about one
/// transformer block, whose kernels hide the copy. The distance never changes a result.
HT_EXPORT inline thread_local std::size_t prefetch_nodes = 8;

/// One backward pass. It walks the nodes that the outputs reach, newest first, and frees each as it passes.
class Engine {
 public:
  /// With `targets`, it collects their gradients. Without, it adds to the gradient of every leaf.
  Engine(const Tensors& outputs, std::optional<std::vector<Edge>> targets, bool retain_graph);

  /// Runs the pass, and returns the targets' gradients.
  std::vector<Array> run(const Tensors& outputs, std::vector<Array> seeds);

  bool retains_graph() const { return retain_graph_; }
  /// Whether this pass needs a gradient for that edge.
  bool wants(const Edge& edge) const;
  /// True for a leaf whose gradients go straight into its `grad()`. Other nodes' are summed in their `Task`.
  bool fills_directly(const Node& node) const;
  /// Adds a gradient to what that edge has had so far.
  void deliver(const Edge& edge, Array gradient, Array rounded = {});
  /// These two are as in `Backward`.
  Array take_pending(const Edge& edge);
  Array gradient_so_far(const Edge& edge) const;
  /// `gradient_so_far`, made contiguous and private so that the caller can add to it in place.
  Array gradient_to_change(const Edge& edge);
  /// Whether a gradient may bypass this node: it has one reader, and nothing looks at its gradient.
  bool may_bypass(const Node& node) const;

 private:
  /// One node, and the gradients that have arrived for its outputs.
  struct Task {
    std::shared_ptr<Node> node;
    std::vector<Array> grads = {};
    /// A half copy of the gradient, if just one has arrived and it came with one. See
    /// `TensorMeta::rounds_to`.
    std::unique_ptr<Array> rounded = nullptr;
    bool is_target = false;
    /// Whether any of the node's inputs needs a gradient. If not, its gradient function is never called.
    bool leads_to_target = false;
    /// How many edges lead to the node. For a leaf, this counts down as the pass walks them.
    int readers = 0;
  };

  bool fills_leaves() const { return !targets_; }
  /// The node's index in `tasks_`, or `tasks_.size()` if the pass does not reach it.
  std::size_t position_of(const Node& node) const;
  void mark_paths_to_targets();
  void check_can_run() const;
  static void prefetch(const Task& task);
  void complete(Task& task) const;
  void release_inputs(const Node& node);
  void run_node(Node& node, std::vector<Array> grads, Array rounded);

  std::optional<std::vector<Edge>> targets_;
  bool retain_graph_;
  std::vector<Task> tasks_;  // Newest first.
  /// The tasks' sequence numbers again, packed so that a binary search stays in the cache.
  std::vector<std::uint64_t> sequences_;
  std::size_t current_ = 0;
};

}  // namespace halftape
