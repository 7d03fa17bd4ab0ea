#pragma once

#include <halftape/optim.h>

#include <string_view>
#include <vector>

#include "array/array.h"
#include "backend/optimizer_specs.h"
#include "core/lasting.h"

namespace halftape::optim {

/// How a `LossScaler` takes part in a step.
struct Scaling {
  Array loss_scale = {};        ///< Undefined when the gradients are not, or no longer, scaled.
  Array earlier_overflow = {};  ///< What `unscale` found.
  bool skip_on_overflow = false;
};

struct Decision {
  Array overflow;
  Array skipped;
  Array grad_norm;
  Array factors;

  StepResult result() const;
};

struct OptimizerState {
  struct Group {
    double lr = 0;
    double weight_decay = 0;
    Array device_lr = {};
  };

  struct Parameter {
    Tensor tensor;
    std::size_t group = 0;
    Array first_moment = {};
    Array second_moment = {};
    /// Its own count, since a parameter with no gradient sits a step out.
    Array steps = {};
  };

  Device device() const;
  /// Makes the state that is missing, and follows parameters that have moved.
  void prepare();
  void make_state_for(Parameter& parameter) const;
  /// The first pass alone: the norm and any overflow. Nothing changes.
  Decision inspect(const Scaling& scaling);
  Decision step(const Scaling& scaling);

  std::string_view name;
  UpdateRule rule;
  int moments = 0;
  Group defaults;
  double max_grad_norm = 0;
  Schedule schedule;
  DType moment_dtype = DType::f32;

  std::vector<Group> groups = {};
  std::vector<Parameter> parameters = {};
  Array steps = {};
  bool warned_of_unshared = false;
  Revision revision = {};
};

}  // namespace halftape::optim
