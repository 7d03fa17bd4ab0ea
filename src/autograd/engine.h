#pragma once

#include <halftape/autograd.h>

#include <memory>
#include <optional>
#include <vector>

#include "autograd/node.h"

namespace halftape {

/// How many nodes ahead backward starts its copies from the host. About one transformer block hides a copy.
/// No distance changes a result, which the random programs check.
HT_EXPORT inline thread_local std::size_t prefetch_nodes = 8;

/// One backward pass. It walks the nodes that the outputs reach, newest first, and frees each as it passes.
class Engine {
 public:
  /// With `targets`, it collects their gradients. Without, it adds to the gradient of every leaf.
  Engine(const Tensors& outputs, std::optional<std::vector<Edge>> targets, bool retain_graph);

  /// Runs the pass, and returns the targets' gradients.
  std::vector<Array> run(const Tensors& outputs, std::vector<Array> seeds);

  bool retains_graph() const { return retain_graph_; }
  bool wants(const Edge& edge) const;
  /// Whether each gradient for it is added to its `grad()` as it comes, rather than summed here first.
  bool fills_directly(const Node& node) const;
  void deliver(const Edge& edge, Array gradient, Array rounded = {});
  Array take_pending(const Edge& edge);
  Array gradient_so_far(const Edge& edge) const;
  /// The same, contiguous and for the caller to add to in place.
  Array gradient_to_change(const Edge& edge);
  /// Whether a gradient may bypass this node: it has one reader, and nothing looks at its gradient.
  bool may_bypass(const Node& node) const;

 private:
  struct Task {
    std::shared_ptr<Node> node;
    std::vector<Array> grads = {};
    /// A copy of the only gradient, in the type of `TensorMeta::rounds_to`.
    std::unique_ptr<Array> rounded = nullptr;
    bool is_target = false;
    /// Only then is its gradient function called.
    bool leads_to_target = false;
    /// How many edges lead to it. For a leaf, those that have yet to be walked.
    int readers = 0;
  };

  bool fills_leaves() const { return !targets_; }
  /// Past the end if the pass does not reach it. The usual answer is the one after the current node.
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
  /// Their nodes' sequence numbers, close together for searching.
  std::vector<std::uint64_t> sequences_;
  std::size_t current_ = 0;
};

}  // namespace halftape
