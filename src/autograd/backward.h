#pragma once

#include <functional>
#include <vector>

#include "autograd/node.h"

namespace halftape {

class Engine;

/// What a node's gradient function works with. Inputs and saved tensors have the indices that `Op` gave them.
class Backward {
 public:
  Backward(Engine& engine, Node& node, std::vector<Array> grads, Array rounded)
      : engine_(engine), node_(node), grads_(std::move(grads)), rounded_(std::move(rounded)) {}

  /// An output's gradient, in its shape and type but with any strides. Undefined if that output got none.
  Array& grad(int output = 0) { return grads_[output]; }
  /// `grad()` in another type. It is cast, unless a copy in that type came with it.
  Array take_grad_as(DType dtype);
  const Node& node() const { return node_; }
  Engine& engine() const { return engine_; }

  bool needs(int input) const;
  /// The input's shape and type. Call this and `category` only if `needs(input)`.
  const TensorMeta& input(int input) const { return node_.inputs[input].meta(); }
  /// The category in which to allocate the input's gradient.
  MemoryCategory category(int input) const;

  /// Takes a saved array out of its slot, so call it once for each. The caller then holds the only reference,
  /// and may free or overwrite the array. A retained graph keeps the slot.
  Array saved(int index);

  /// Passes a gradient on. It is summed over the dimensions that the input was broadcast along, and
  /// converted. `rounded` is an optional copy of it, in the type of `rounds_to`.
  void give(int input, Array gradient, Array rounded = {});
  std::optional<DType> rounds_to(int input) const { return this->input(input).rounds_to; }
  /// Takes away what other ops have given this input so far, if anything. The caller must add it to the
  /// gradient that it gives, which saves a separate pass.
  Array take_pending(int input);
  /// What the input has been given so far, left in place. For a leaf that includes earlier passes.
  Array gradient_so_far(int input) const;
  /// The gradient that a leaf input already has, if it has one in `dtype`. Adding to it replaces `give`.
  Array accumulator(int input, DType dtype);
  /// Calls `add` on the accumulator. If there is none, calls it on zeros and gives the result.
  void add_into(int input, DType dtype, const std::function<void(const Array& total)>& add);

 private:
  Engine& engine_;
  Node& node_;
  std::vector<Array> grads_;
  Array rounded_;
};

}  // namespace halftape
