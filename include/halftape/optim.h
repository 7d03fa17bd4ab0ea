#pragma once

#include <halftape/schedule.h>
#include <halftape/state_dict.h>
#include <halftape/tensor.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::optim {

/// Parameters whose settings differ from the optimiser's.
struct ParamGroup {
  Tensors params = {};
  std::optional<double> lr = {};
  std::optional<double> weight_decay = {};
};

/// Tensors on the parameters' device, so that a step never waits for it.
struct StepResult {
  Tensor skipped;    ///< boolean
  Tensor grad_norm;  ///< f32: unscaled, before clipping
};

/// What every optimiser takes.
struct OptimizerOptions {
  double lr = 1e-3;
  double weight_decay = 0;
  /// Clips the norm of all gradients together; 0 is off.
  double max_grad_norm = 0;
  Schedule schedule = {};
  /// `bf16` halves the state's memory, and rounds it stochastically. `u8` quarters it, with a scale for each
  /// 256 values, for parameters of at least 4096 elements.
  DType state_dtype = DType::f32;
};

/// One array that a rule keeps for each parameter.
struct NamedState {
  std::string name;
  /// In 8 bits, such state has twice the precision.
  bool never_negative = false;
  /// From the parameter's shape, which is also the default. State with a shape of its own stays in FP32.
  std::function<Shape(const Shape&)> shape = {};
};

/// One parameter's part in a step. The tensors are FP32 copies on its device. Change `weight` and `state`, in
/// place or by assignment: the optimiser keeps them in their formats, unless the step is skipped.
struct Update {
  Tensor weight;
  /// Unscaled and clipped.
  Tensor grad;
  /// It starts as zeros.
  StateDict state;
  /// With the schedule's factor. It has no dimensions, like `step`.
  Tensor lr;
  /// This parameter's, counted from 1.
  Tensor step;
  double weight_decay = 0;
};

/// What makes one optimiser differ from another.
struct Rule {
  /// For messages.
  std::string name;
  std::vector<NamedState> state;
  /// Runs under `NoGrad` and without autocast. If it reads no values, a step never waits for the device.
  std::function<void(Update&)> update;
};

struct OptimizerState;

/// Updates parameters on one device, in two passes over them all: one finds the gradients' norm, the other
/// unscales, clips and updates. The gradients themselves are left as they were. Parameters are FP32, or BF16
/// with stochastic rounding.
class Optimizer {
 public:
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;
  virtual ~Optimizer();

  /// Parameters with no gradient are left alone.
  StepResult step();
  /// `loss.backward()`, `step()` and `zero_grad()` in one, which updates each parameter once its gradient is
  /// complete, and frees that. A gradient that is not finite skips only its own parameter, and makes the step
  /// count as skipped. It refuses clipping, gradients from an earlier pass, and ranks. If it fails after its
  /// first update, the optimiser refuses to step or to give its state until a state is loaded.
  StepResult step_in_backward(const Tensor& loss);
  /// Frees the gradients.
  void zero_grad() const;

  void add_param_group(const ParamGroup& group);
  Tensors parameters() const;
  /// Sets the rate before the schedule's factor, for all groups or one.
  void set_lr(double lr, std::optional<std::size_t> group = {});
  /// The rate that the next step will use. It waits for the device.
  double lr(std::size_t group = 0) const;
  /// The steps applied so far, not counting skipped ones. It waits for the device.
  std::int64_t step_count() const;

  /// What training changes: moments, step counts and each group's rate. Parameters go by their positions.
  StateDict state_dict() const;
  /// For an optimiser of the same kind over the same parameters, of which others may be frozen now. One that
  /// has no stored state starts afresh. It checks everything first.
  void load_state_dict(const StoredStateDict& stored);

  /// For the library's own use.
  const std::shared_ptr<OptimizerState>& state() const;

 protected:
  Optimizer(Rule rule, const std::vector<ParamGroup>& groups, const OptimizerOptions& options = {});
  Optimizer(std::shared_ptr<OptimizerState> state, const std::vector<ParamGroup>& groups);

 private:
  std::shared_ptr<OptimizerState> state_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
  /// Clips the norm of all gradients together; 0 is off.
  double max_grad_norm = 0;
  Schedule schedule = {};
  /// As in `OptimizerOptions`.
  DType state_dtype = DType::f32;
};

class SGD : public Optimizer {
 public:
  explicit SGD(const Tensors& params, const SGDOptions& options = {});
  explicit SGD(const std::vector<ParamGroup>& groups, const SGDOptions& options = {});
  explicit SGD(std::initializer_list<ParamGroup> groups, const SGDOptions& options = {})
      : SGD(std::vector(groups), options) {}
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
  /// Clips the norm of all gradients together; 0 is off.
  double max_grad_norm = 0;
  Schedule schedule = {};
  /// As in `OptimizerOptions`.
  DType state_dtype = DType::f32;
};

class AdamW : public Optimizer {
 public:
  explicit AdamW(const Tensors& params, const AdamWOptions& options = {});
  explicit AdamW(const std::vector<ParamGroup>& groups, const AdamWOptions& options = {});
  explicit AdamW(std::initializer_list<ParamGroup> groups, const AdamWOptions& options = {})
      : AdamW(std::vector(groups), options) {}
};

struct LionOptions {
  double lr = 1e-4;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double weight_decay = 0;
  /// Clips the norm of all gradients together; 0 is off.
  double max_grad_norm = 0;
  Schedule schedule = {};
  /// As in `OptimizerOptions`.
  DType state_dtype = DType::f32;
};

/// Steps by the sign of one momentum (Chen et al., 2023), so it has half of AdamW's state.
class Lion : public Optimizer {
 public:
  explicit Lion(const Tensors& params, const LionOptions& options = {})
      : Lion(std::vector{ParamGroup{params}}, options) {}
  explicit Lion(const std::vector<ParamGroup>& groups, const LionOptions& options = {});
  explicit Lion(std::initializer_list<ParamGroup> groups, const LionOptions& options = {})
      : Lion(std::vector(groups), options) {}
};

}  // namespace halftape::optim
#pragma GCC visibility pop
