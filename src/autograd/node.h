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

/// One output of a node, and so what its gradient must look like.
struct TensorMeta {
  Shape shape;
  DType dtype = DType::f32;
  Device device;
  bool is_view = false;
  /// The half type that the gradient function rounds this output's FP32 gradient to. The op that makes that
  /// gradient may write both at once.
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

/// The end of the tape for a tensor that no op made.
struct Leaf {
  bool requires_grad = true;
  /// Contiguous.
  Array grad;
  /// Alive from `LossScaler::unscale` to its step, while no scaled gradient may be added.
  std::weak_ptr<void> unscaled;
  /// `Module::to` has given the tensor another leaf.
  bool moved = false;
  /// `DataParallel` combines its gradients.
  bool shared_by_ranks = false;
  Home gradient_home = Home::device;
  Home state_home = Home::device;
  /// What optimisers keep for it, so that a plan can find that.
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
  /// Larger than that of any node it depends on.
  std::uint64_t sequence;
  SmallVector<Edge, 2> inputs;
  SmallVector<TensorMeta, 1> outputs;
  /// Null where the op turned out not to need the tensor.
  Slots saved;
  /// Holds no tensors. Empty for a leaf, and once a backward pass has freed what the node saved.
  std::function<void(Backward&)> gradient;
  /// Where the op ran, and so where its gradient function will.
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

/// These tell observers of the change that is coming.
Leaf& leaf_to_change(const std::shared_ptr<Node>& node);
TensorImpl& tensor_to_change(const Tensor& tensor);

/// All the nodes that these tensors were computed from, newest first: the order of a backward pass.
std::vector<std::shared_ptr<Node>> nodes_behind(const Tensors& outputs);

inline const Array& array_of(const Tensor& tensor) { return tensor.impl().array; }
inline Array array_or_none(const Tensor& tensor) { return tensor.defined() ? array_of(tensor) : Array(); }

/// An undefined array gives an undefined tensor.
HT_EXPORT Tensor make_tensor(Array array, Edge edge = {});

}  // namespace halftape
