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

namespace halftape {

class Backward;
struct GradientHooks;
struct Node;

/// What a tensor's gradient must look like.
struct TensorMeta {
  Shape shape;
  DType dtype = DType::f32;
  Device device;

  static TensorMeta of(const Array& array) { return {array.shape(), array.dtype(), array.device()}; }
};

/// Where a gradient goes: one output of a node. It keeps no data alive.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
  /// The op that has this edge computed on a copy in that type.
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
};

/// What a node knows of the checkpoint that recorded it. It keeps nothing alive.
struct SegmentMark {
  std::shared_ptr<const SegmentMark> outer;
  std::uint64_t first_new_storage = 0;
  std::vector<std::weak_ptr<SavedTensor>> inputs = {};
};

/// One op on the tape.
struct Node {
  /// Dropping the last reference to a long chain of these does not recurse.
  static std::shared_ptr<Node> make(std::string_view name);
  static std::uint64_t next_sequence();

  std::string name;
  /// Larger than that of any node it depends on.
  std::uint64_t sequence = 0;
  std::vector<Edge> inputs;
  std::vector<TensorMeta> outputs;
  /// Null where the op turned out not to need the tensor.
  std::vector<std::shared_ptr<SavedTensor>> saved;
  /// Captures no tensors. Empty for a leaf, and once a backward pass has freed what the node saved.
  std::function<void(Backward&)> gradient;
  Stream stream;
  std::unique_ptr<Leaf> leaf;
  std::shared_ptr<GradientHooks> hooks;
  bool scales_loss = false;
  bool is_view = false;
  /// The half type that its gradient function rounds an FP32 gradient to. The op that makes that gradient may
  /// write both at once.
  std::optional<DType> rounds_to;

  // Where it was recorded. Only `DetectAnomaly` fills in the return addresses.
  const void* module = nullptr;
  std::shared_ptr<const SegmentMark> segment;
  std::vector<std::uintptr_t> call_stack;

  Node* next_to_delete = nullptr;
};

/// What a `Tensor` points to.
struct TensorImpl : std::enable_shared_from_this<TensorImpl> {
  Array array;
  Edge edge;
  /// Set while a module's lazy tensor has no values.
  std::shared_ptr<const Shape> lazy_shape;

  Leaf* leaf() const { return edge.node ? edge.node->leaf.get() : nullptr; }
};

/// Call before changing a leaf, so that a dry run can undo it.
Leaf& leaf_to_change(const std::shared_ptr<Node>& node);

/// All the nodes that these tensors were computed from, newest first: the order of a backward pass.
std::vector<std::shared_ptr<Node>> nodes_behind(const Tensors& outputs);

inline const Array& array_of(const Tensor& tensor) { return tensor.impl().array; }
inline Array array_or_none(const Tensor& tensor) { return tensor.defined() ? array_of(tensor) : Array(); }

/// An undefined array gives an undefined tensor.
HT_EXPORT Tensor make_tensor(Array array, Edge edge = {});

}  // namespace halftape
