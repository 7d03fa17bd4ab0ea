#pragma once

#include <halftape/nn/module.h>

#include "core/lasting.h"
#include "saving/checkpoint.h"
#include "saving/region.h"

namespace halftape::nn {

/// All that a `Module` holds.
struct ModuleState {
  explicit ModuleState(const Module* module) : owner(module) {}

  static ModuleState& of(const Module& module) { return module.state(); }
  static ModuleState& to_change(Module& module) { return module.state_to_change(); }

  void check_new_name(const std::string& wanted) const;
  /// Null unless a plan is in force.
  std::unique_ptr<Region> open_region(const Tensor* input) const;

  const Module* owner;
  NamedTensors parameters;
  NamedTensors buffers;
  Module::NamedChildren children;
  /// Where it was first registered.
  std::weak_ptr<ModuleState> parent;
  std::string name;

  ReplayedFlag training{true};
  ReplayedFlag checkpointed{false};
  ReplayedFlag mixed_precision{false};
  SavePolicy saving;
  std::vector<std::string> checkpointed_parts;
  /// Set on the model that a plan with rows was applied to.
  std::shared_ptr<const Choices> choices;
  Revision revision;
};

void set_choices(Module& model, const std::shared_ptr<const Choices>& choices);

}  // namespace halftape::nn
