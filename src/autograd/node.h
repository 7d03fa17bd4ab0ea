#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "array/array.h"
#include "autograd/saved.h"
#include "core/export.h"
#include "core/small_vector.h"
#include "core/state.h"

namespace halftape {

class Backward;
struct GradientHooks;
struct Node;

/// The shape, type and device of one of a node's outputs. That output's gradient must have the same.
struct TensorMeta {
  Shape shape;
  DType dtype = DType::f32;
  Device device;
  bool is_view = false;
  /// Set if this node will read the output's FP32 gradient in a half type. The kernel that computes the
  /// gradient can then write the half copy too, which saves a cast.
  std::optional<DType> rounds_to = {};

  static TensorMeta of(const Array& array) { return {array.shape(), array.dtype(), array.device()}; }
};

/// Where a gradient goes: one output of a node. It keeps no data alive.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
  /// Set when autocast cast this input, so that pictures of the tape can show it.
  std::optional<DType> cast_to = {};

  bool requires_grad() const;
  const TensorMeta& meta() const;
};

/// What a node holds for a tensor that no op made, such as a parameter. Backward ends here.
struct Leaf {
  bool requires_grad = true;
  /// Contiguous, and undefined until a backward pass reaches the leaf.
  Array grad;
  /// Alive between `LossScaler::unscale` and the step. Backward then refuses to add a scaled gradient.
  std::weak_ptr<void> unscaled;
  /// Set when `Module::to` gave the tensor a new leaf, so that backward can refuse a graph from before.
  bool moved = false;
  /// Set once `DataParallel` sums this leaf's gradient over the ranks.
  bool shared_by_ranks = false;
  Home gradient_home = Home::device;
  Home state_home = Home::device;
  /// Set if the gradient and the optimiser's state are in shards over the ranks.
  std::shared_ptr<const Sharding> sharding;
  /// The optimisers' arrays for this parameter, listed so that a plan can move them to another home.
  std::vector<std::weak_ptr<Storage>> state = {};
};

/// One op on the tape.
struct Node {
  explicit Node(std::string_view op);
  /// Dropping a long chain of nodes does not recurse.
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  static std::uint64_t next_sequence();

  std::string name;
  /// Counts up as nodes are made, so a node's number is larger than those of its inputs.
  std::uint64_t sequence;
  SmallVector<Edge, 2> inputs;
  SmallVector<TensorMeta, 1> outputs;
  /// One slot for each `Op::save`. A slot is null if backward will not need that tensor.
  Slots saved;
  /// Computes the inputs' gradients from the outputs'. It captures no tensors: those are all in `saved`.
  /// Empty for a leaf, and after a backward pass has freed the slots.
  std::function<void(Backward&)> gradient;
  /// The stream that the op ran on. Its gradient function runs there too.
  Stream stream;
  std::unique_ptr<Leaf> leaf;
  std::shared_ptr<GradientHooks> hooks;
  std::shared_ptr<const Site> site;
};

/// What a `Tensor` points to.
struct TensorImpl : std::enable_shared_from_this<TensorImpl> {
  Array array;
  Edge edge;
  /// Set while a module's lazy tensor has no values.
  std::shared_ptr<const Shape> lazy_shape;

  Leaf* leaf() const { return edge.node ? edge.node->leaf.get() : nullptr; }
};

/// For a leaf with a sharding: gives it a gradient of zeros, unless it has one.
const Array& sharded_gradient(Leaf& leaf, const TensorMeta& meta);

/// Use these two before changing a leaf or a tensor, so that a dry run can undo the change.
Leaf& leaf_to_change(const std::shared_ptr<Node>& node);
TensorImpl& tensor_to_change(const Tensor& tensor);

/// All the nodes that these tensors were computed from, newest first: the order of a backward pass.
std::vector<std::shared_ptr<Node>> nodes_behind(const Tensors& outputs);

inline const Array& array_of(const Tensor& tensor) { return tensor.impl().array; }
inline Array array_or_none(const Tensor& tensor) { return tensor.defined() ? array_of(tensor) : Array(); }

/// An undefined array gives an undefined tensor.
HT_EXPORT Tensor make_tensor(Array array, Edge edge = {});

}  // namespace halftape
