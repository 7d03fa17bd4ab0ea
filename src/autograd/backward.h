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

  /// In the output's shape and type, with any strides; undefined for one of several that got none.
  Array& grad(int output = 0) { return grads_[output]; }
  /// `grad()` in another type: the copy that came with it, or else a cast.
  Array take_grad_as(DType dtype);
  const Node& node() const { return node_; }
  Engine& engine() const { return engine_; }

  bool needs(int input) const;
  /// These two are for inputs that are needed.
  const TensorMeta& input(int input) const { return node_.inputs[input].meta(); }
  /// The category in which to allocate the input's gradient.
  MemoryCategory category(int input) const;

  /// Ask once for each: unless the graph is retained the tape lets go of it here, so it is freed, or may be
  /// overwritten, as soon as the caller is done with it.
  Array saved(int index);

  /// Passes a gradient on. It is summed over the dimensions that the input was broadcast along, and
  /// converted. `rounded` is an optional copy of it, in the type of `rounds_to`.
  void give(int input, Array gradient, Array rounded = {});
  std::optional<DType> rounds_to(int input) const { return this->input(input).rounds_to; }
  /// What newer ops have given this input so far, if anything. The caller adds it to what it gives.
  Array take_pending(int input);
  /// The same, left in place. For a leaf it may include earlier passes.
  Array gradient_so_far(int input) const;
  /// The gradient that a leaf input already has, if it has one in `dtype`. Adding to it replaces `give`.
  Array accumulator(int input, DType dtype);
  /// Has `add` add to the accumulator, or else to zeros, which it then gives.
  void add_into(int input, DType dtype, const std::function<void(const Array& total)>& add);

 private:
  Engine& engine_;
  Node& node_;
  std::vector<Array> grads_;
  Array rounded_;
};

}  // namespace halftape
