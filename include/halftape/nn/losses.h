#pragma once

#include <halftape/nn/module.h>
#include <halftape/ops.h>

// Each module holds the options of its op. Weights are buffers, so they move and are saved with it.

#pragma GCC visibility push(default)
namespace halftape::nn {

/// Call it as `loss(input, target)`.
using Loss = ModuleOf<Tensor(const Tensor&, const Tensor&)>;

template <class Options, auto Op>
class LossOf : public Loss {
 public:
  explicit LossOf(const Options& options) : options_(options) {}

  using Loss::forward;
  Tensor forward(const Tensor& input, const Tensor& target) override { return Op(input, target, options_); }

 protected:
  /// Registers a handle of this module's own, so that `to` leaves the caller's tensor alone.
  void hold_as_buffer(const std::string& name, Tensor& weight) {
    if (weight.defined()) weight = register_buffer(name, weight.detach());
  }
  Options& held_options() { return options_; }

 private:
  Options options_;
};

class MSELoss : public LossOf<Reduction, mse_loss> {
 public:
  explicit MSELoss(Reduction reduction = Reduction::mean) : LossOf(reduction) {}
};

class L1Loss : public LossOf<Reduction, l1_loss> {
 public:
  explicit L1Loss(Reduction reduction = Reduction::mean) : LossOf(reduction) {}
};

class HuberLoss : public LossOf<HuberOptions, huber_loss> {
 public:
  explicit HuberLoss(const HuberOptions& options = {}) : LossOf(options) {}
};

class KLDivLoss : public LossOf<KlDivOptions, kl_div> {
 public:
  explicit KLDivLoss(const KlDivOptions& options = {}) : LossOf(options) {}
};

class BCEWithLogitsLoss : public LossOf<BceWithLogitsOptions, binary_cross_entropy_with_logits> {
 public:
  explicit BCEWithLogitsLoss(const BceWithLogitsOptions& options = {}) : LossOf(options) {
    hold_as_buffer("weight", held_options().weight);
    hold_as_buffer("pos_weight", held_options().pos_weight);
  }
};

class CrossEntropyLoss : public LossOf<CrossEntropyOptions, cross_entropy> {
 public:
  explicit CrossEntropyLoss(const CrossEntropyOptions& options = {}) : LossOf(options) {
    if (auto& weight = held_options().weight) hold_as_buffer("weight", *weight);
  }
};

}  // namespace halftape::nn
#pragma GCC visibility pop
