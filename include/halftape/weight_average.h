#pragma once

#include <halftape/state_dict.h>
#include <halftape/tensor.h>

#pragma GCC visibility push(default)
namespace halftape::optim {

/// An exponential moving average of parameters. It starts at their present values, is FP32 whatever they are,
/// and counts as optimiser memory. Copies share the averages.
class WeightAverage {
 public:
  explicit WeightAverage(Tensors params, double decay = 0.999);

  /// Moves each average by `1 - decay` of the way to its parameter. Given a `StepResult::skipped` that is
  /// true, it changes nothing, and does not wait for the device to learn that.
  void update(const Tensor& skipped = {}) const;
  /// In the parameters' order.
  const Tensors& averages() const { return averages_; }
  /// Overwrites as many tensors, such as the parameters of a second model.
  void copy_to(const Tensors& targets) const;

  /// The averages, by their positions.
  StateDict state_dict() const;
  void load_state_dict(const StoredStateDict& stored) const;

 private:
  Tensors params_;
  Tensors averages_;
  double decay_;
};

}  // namespace halftape::optim
#pragma GCC visibility pop
