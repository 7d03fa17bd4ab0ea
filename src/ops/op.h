#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "array/arguments.h"
#include "autograd/backward.h"
#include "autograd/node.h"
#include "core/observer.h"
#include "saving/recipe.h"

namespace halftape {

/// Puts one op on the tape: name the inputs, save what the gradient needs, compute, and finish.
///
/// Save before computing where you can. A replay stops at the last save that backward needs, and so skips
/// the computation that follows it.
class Op {
 public:
  /// Undefined inputs stand for optional ones. The others must share a device.
  Op(std::string_view name, std::initializer_list<std::reference_wrapper<const Tensor>> inputs);
  /// For any number of inputs, on any devices.
  static Op over(std::string_view name, const Tensors& inputs);

  bool recording() const { return node_ != nullptr; }
  bool needs_grad(int input) const { return recording() && node_->inputs[input].node; }

  /// An input's values in the type that the op computes on. See `cast_off_tape`.
  Array operand(const Tensor& input, DType dtype);
  /// For an op that casts an input some other way, so that a picture of the tape still shows it.
  void note_cast(const Tensor& input, DType dtype);

  /// The n-th call fills the slot that `Backward::saved(n)` reads. A call that saves nothing counts too.
  void save(const Array& array) { save_if(true, array); }
  void save_if(bool needed, const Array& array);
  /// Says that `remake` can compute `output` from this op's slots. A later op that saves `output` then keeps
  /// the recipe, and not the bytes.
  void offer_recipe(const Array& output, Remake remake) const {
    if (recording()) halftape::offer_recipe(output, node_->saved, std::move(remake));
  }
  /// Says that the gradient function will ask for `Backward::take_grad_as(half)`.
  void rounds_gradient_to(DType half) { rounds_to_ = half; }
  /// Declares the settings that the result depends on, so that a replay notices if one has changed.
  template <class... Settings>
  void depends_on(const Settings&... settings) {
    lineage_ = hash_all(lineage_, settings...);
    if (observed_) (observe(settings), ...);
  }

  template <class Gradient>
  Tensor finish(Array output, Gradient gradient) {
    set_gradient(std::move(gradient));
    return add_output(std::move(output));
  }

  /// `finish` in two steps, for an op with several outputs or with no gradient.
  template <class Gradient>
  void set_gradient(Gradient gradient) {
    if (recording()) node_->gradient = std::move(gradient);
  }
  Tensor add_output(Array output, bool differentiable = true);

 private:
  Op(std::string_view name, std::size_t input_count);
  void add_input(const Tensor& input, std::size_t position);
  void start_recording();
  template <class Setting>
  void observe(const Setting& setting) {
    if constexpr (std::is_same_v<Setting, Scalar>) observed_->numbers.push_back(setting);
  }

  Visits visits_;
  std::string_view name_;
  std::size_t input_count_;
  std::uint64_t first_new_storage_;
  std::uint64_t lineage_;
  int saves_ = 0;
  std::optional<DType> rounds_to_;
  std::shared_ptr<Node> node_;
  /// Null unless an `Observer` reads values.
  std::unique_ptr<Arguments> observed_;
};

}  // namespace halftape
