#include <unordered_map>

#include "autograd/node.h"
#include "core/check.h"
#include "optim/gradient_norm.h"

// A parameter is updated as soon as the backward pass has no more to add to it. By then every op that read it
// has had its gradient, so no replay needs the old values.

namespace halftape::optim {
namespace {

constexpr const char* in_backward = ": an update in backward ";

class BackwardUpdater final : public Observer {
 public:
  using Parameter = OptimizerState::Parameter;

  BackwardUpdater(OptimizerState& state, const OptimizerState::Selection& trained)
      : Observer({.finished_leaves = true}),
        state_(state),
        norm_(state, trained),
        decision_(Decision::empty(state.device())) {
    norm_.clear();
    for (const Parameter* parameter : trained)
      waiting_.emplace(parameter->tensor.impl().edge.node.get(), parameter);
  }

  void on_backward_start(const Engine& engine) override {
    if (outermost_ == nullptr) outermost_ = &engine;
  }

  void on_leaf_finished(const Engine& engine, const Node& leaf) override {
    if (&engine == outermost_) update(leaf);
  }

  StepResult finish() {
    // These had their gradients from a pass inside the outermost one.
    for (const Parameter* parameter : state_.with_gradients()) {
      check(update(*parameter->tensor.impl().edge.node), state_.rule.name, in_backward,
            "had finished with a ", parameter->tensor.shape(),
            " parameter when a nested pass gave it a gradient");
    }
    norm_.decide(decision_, {.skip_on_overflow = true}, /*counts_step=*/state_.is_half_stepped);
    state_.is_half_stepped = false;
    return decision_.result();
  }

 private:
  bool update(const Node& leaf) {
    const auto found = waiting_.find(&leaf);
    if (found == waiting_.end() || !found->second->gradient().defined()) return false;
    const Parameter* parameter = waiting_.extract(found).mapped();
    norm_.measure({parameter});
    norm_.decide_for(*parameter, decision_);
    state_.is_half_stepped = true;
    state_.update({parameter}, decision_);
    parameter->tensor.set_grad({});
    return true;
  }

  OptimizerState& state_;
  GradientNorm norm_;
  Decision decision_;
  std::unordered_map<const Node*, const Parameter*> waiting_;
  const Engine* outermost_ = nullptr;
};

}  // namespace

StepResult Optimizer::step_in_backward(const Tensor& loss) {
  OptimizerState& own = *state();
  own.require_whole_steps();
  check(own.options.max_grad_norm == 0, own.rule.name, in_backward,
        "cannot clip, since the norm is known only when backward is over; set max_grad_norm to 0");
  check(own.with_gradients().empty(), own.rule.name, in_backward,
        "cannot accumulate, but a parameter has a gradient already; call zero_grad first");
  own.prepare();
  OptimizerState::Selection trained;
  for (const OptimizerState::Parameter& parameter : own.parameters) {
    if (!parameter.tensor.requires_grad()) continue;
    check(!parameter.tensor.impl().leaf()->shared_by_ranks, own.rule.name, in_backward,
          "would come before the ranks have combined their gradients");
    trained.push_back(&parameter);
  }
  BackwardUpdater updater(own, trained);
  loss.backward();
  return updater.finish();
}

}  // namespace halftape::optim
