#include <halftape/autograd.h>

#include <set>
#include <utility>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/op.h"
#include "saving/casts.h"

namespace halftape {
namespace {

class ForwardRecorder final : public ForwardContext {
 public:
  ForwardRecorder(Op& op, std::size_t inputs) : op_(op), inputs_(inputs) {}

  bool needs_input_grad(std::size_t input) const override {
    return input < inputs_ && op_.needs_grad(static_cast<int>(input));
  }

  void save_for_backward(const Tensors& tensors) override {
    for (const Tensor& tensor : tensors)
      marked_.push_back({array_or_none(tensor), tensor.defined() ? array_of(tensor).storage().version() : 0});
  }

  /// Saves only after the forward, which may fill a buffer that it has already named. Returns false if it
  /// wrote to an older tensor instead, for then nobody can tell which of its values backward expects.
  bool save_marked() {
    bool intact = true;
    for (const auto& [array, version] : std::exchange(marked_, {})) {
      if (array.defined() && array.storage().id() < first_new_storage_)
        intact &= array.storage().version() == version;
      op_.save(array);
    }
    return intact;
  }

  void mark_non_differentiable(std::size_t output) override { non_differentiable_.insert(output); }
  bool is_differentiable(std::size_t output) const { return !non_differentiable_.contains(output); }

 private:
  struct Marked {
    Array array;
    std::uint64_t version;
  };

  Op& op_;
  std::size_t inputs_;
  std::uint64_t first_new_storage_ = Storage::next_id();
  std::vector<Marked> marked_;
  std::set<std::size_t> non_differentiable_;
};

class Unpacker final : public BackwardContext {
 public:
  explicit Unpacker(Backward& pass) : pass_(pass) {
    for (int i = 0; i < std::ssize(pass.node().saved); ++i) saved_.push_back(make_tensor(pass.saved(i)));
  }

  bool needs_input_grad(std::size_t input) const override {
    return input < pass_.node().inputs.size() && pass_.needs(static_cast<int>(input));
  }

  const Tensors& saved_tensors() const override { return saved_; }

 private:
  const Backward& pass_;
  Tensors saved_;
};

Tensors output_gradients(Backward& pass) {
  Tensors grads;
  for (const TensorMeta& output : pass.node().outputs) {
    Array grad = std::move(pass.grad(static_cast<int>(grads.size())));
    // A kernel of the user's will expect a plain layout, and may write to it.
    if (!grad.defined()) grad = arrays::full(output.shape, 0, output.dtype, output.device);
    if (!grad.try_reuse()) grad = arrays::clone(grad, grad.dtype());
    grads.push_back(make_tensor(std::move(grad)));
  }
  return grads;
}

void give_all(Backward& pass, Tensors grads) {
  const Node& node = pass.node();
  check(grads.size() == node.inputs.size(), node.name, ": expected backward to return ", node.inputs.size(),
        " gradients, one for each input, got ", grads.size());
  for (int i = 0; i < std::ssize(grads); ++i) {
    if (!grads[i].defined() || !pass.needs(i)) continue;
    Array grad = array_of(std::exchange(grads[i], {}));
    const TensorMeta& input = pass.input(i);
    check(broadcasts_to(input.shape, grad.shape()) && grad.device() == input.device, node.name,
          ": expected a gradient of shape ", input.shape, " on ", input.device, " for input ", i, ", got ",
          grad.shape(), " on ", grad.device());
    pass.give(i, std::move(grad));
  }
}

}  // namespace

Tensors Function::operator()(const Tensors& inputs) const {
  check(forward && backward, name, ": a Function needs both a forward and a backward");
  Op op = Op::over(name, inputs);
  ForwardRecorder context(op, inputs.size());
  Tensors outputs = no_grad(std::cref(forward))(context, inputs);
  const bool intact = context.save_marked();

  op.set_gradient([backward = backward, autocast = execution_state().autocast, intact](Backward& pass) {
    check(
        intact, "backward: a tensor that ", pass.node().name,
        " saved has been written in place since, by its own forward; save a clone, or save after the write");
    const AutocastScope scope(autocast);
    const NoGrad guard;
    Tensors grads = backward(Unpacker(pass), output_gradients(pass));
    give_all(pass, std::move(grads));
  });
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    check(outputs[i].defined(), name, ": forward returned an undefined tensor as output ", i);
    outputs[i] = op.add_output(array_of(outputs[i]), context.is_differentiable(i));
  }
  return outputs;
}

}  // namespace halftape
