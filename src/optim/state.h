#pragma once

#include <halftape/optim.h>

#include <optional>
#include <vector>

#include "array/array.h"
#include "backend/optimizer_specs.h"
#include "core/lasting.h"

namespace halftape::optim {

/// In a state dict, beside the rule's own names.
inline constexpr const char* steps_key = "steps";
inline constexpr const char* scales_key = "scales";

/// How a `LossScaler` takes part in a step.
struct Scaling {
  Array loss_scale = {};        ///< Undefined when the gradients are not, or no longer, scaled.
  Array earlier_overflow = {};  ///< What `unscale` found.
  bool skip_on_overflow = false;
};

/// What the gradients' norm means for a step. It stays on the device.
struct Decision {
  static Decision empty(Device device);

  Array overflow;
  Array skipped;
  Array grad_norm;
  Array factors;  ///< The two floats of `StepFactors`.

  StepResult result() const;
};

struct OptimizerState {
  struct Group {
    double lr = 0;
    double weight_decay = 0;
    Array device_lr = {};
  };

  struct Parameter {
    /// Undefined if it has none.
    Array gradient() const;

    Tensor tensor;
    std::size_t group = 0;
    /// In the order of the rule's names. Empty until it is first trained.
    std::vector<Array> state = {};
    /// [blocks, names], if any of the state is in 8 bits.
    Array scales = {};
    /// Its own count, since a parameter with no gradient sits a step out.
    Array steps = {};
  };

  /// What a fused update works on. Of a parameter in shards, that is this rank's parts.
  struct Operands {
    explicit Operands(const Parameter& parameter);
    std::vector<Array> all() const;

    Array weight;
    Array gradient;
    std::vector<Array> state;
    Array scales;
  };

  using Selection = std::vector<const Parameter*>;

  Device device() const;
  /// A parameter's state and its scales. Its count is not among them, since that always stays on the device.
  std::vector<Array> arrays_of(const Parameter& parameter) const;
  std::uint32_t position_of(const Parameter& parameter) const { return &parameter - parameters.data(); }
  Selection with_gradients() const;

  /// Makes the state that is missing, and follows parameters that have moved.
  void prepare();
  void make_state_for(Parameter& parameter) const;
  void require_whole_steps() const;
  /// The first pass alone: the norm and any overflow. Nothing changes.
  Decision inspect(const Scaling& scaling);
  /// The second pass alone.
  void update(const Selection& chosen, const Decision& decision) const;
  Decision step(const Scaling& scaling);

  Rule rule;
  /// The kernel that stands for `rule.update`, for SGD and AdamW.
  std::optional<UpdateRule> fused;
  OptimizerOptions options;

  std::vector<Group> groups = {};
  std::vector<Parameter> parameters = {};
  Array steps = {};
  bool warned_of_unshared = false;
  /// An update in backward has changed some parameters, and not reached its end.
  bool is_half_stepped = false;
  Revision revision = {};
};

void update_fused(const OptimizerState& state, const OptimizerState::Selection& chosen,
                  const Decision& decision);
void update_by_rule(const OptimizerState& state, OptimizerState::Selection chosen, const Decision& decision);

}  // namespace halftape::optim
