#pragma once

#include <halftape/nn/module.h>
#include <halftape/optim.h>
#include <halftape/tensor.h>

#include <cstdint>
#include <memory>

#pragma GCC visibility push(default)
namespace halftape {

struct LossScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  std::int64_t growth_interval = 2000;
  /// Backing off stops here, so the scale never reaches 0.
  double min_scale = 0x1p-14;
  /// When off, the scale is 1 and `step` is the optimiser's plain step.
  bool enabled = true;
};

/// Keeps FP16 gradients in range by PyTorch's rule, with its state on the device. Copies share that state.
class LossScaler {
 public:
  LossScaler() : LossScaler(LossScalerOptions{}) {}
  explicit LossScaler(const LossScalerOptions& options);

  /// `loss` times the scale, in FP32 or wider.
  Tensor scale(const Tensor& loss);
  /// Divides the gradients by the scale in place, for those who want to read or change them before `step`.
  void unscale(optim::Optimizer& optimizer);
  /// Unscales, clips and updates; or, if any gradient is infinite or NaN, changes nothing.
  optim::StepResult step(optim::Optimizer& optimizer);
  /// Ends the iteration: backs off if any optimiser overflowed, grows after `growth_interval` clean ones.
  /// It knows only what `step` and `unscale` saw, and warns once if neither was called.
  void update();

  const LossScalerOptions& options() const;
  /// These two wait for the device.
  float get_scale() const;
  std::int64_t growth_tracker() const;

  /// PyTorch's five: `scale`, `growth_tracker`, `growth_factor`, `backoff_factor` and `growth_interval`.
  /// A scaler that is off adds `disabled`.
  StateDict state_dict() const;
  /// The state of a scaler that was off changes nothing, with a warning.
  void load_state_dict(const StoredStateDict& stored);

  bool is_same(const LossScaler& other) const { return state_ == other.state_; }

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Makes calls of `model` outside any `Autocast` scope run in `default_dtype`. Returns `scaler`.
LossScaler enable_mixed_precision(nn::Module& model, LossScaler scaler = {});

}  // namespace halftape
#pragma GCC visibility pop
