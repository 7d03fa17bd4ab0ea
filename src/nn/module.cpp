#include <halftape/nn/lazy.h>
#include <halftape/nn/module.h>

#include <algorithm>
#include <set>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/capture.h"
#include "core/check.h"
#include "core/dry.h"
#include "core/state.h"
#include "core/text.h"
#include "nn/lazy.h"
#include "nn/state_dict.h"
#include "saving/checkpoint.h"

namespace halftape::nn {
namespace {

/// Swaps the values inside a tensor, so that every handle to it follows.
void relocate(const Tensor& tensor, DType dtype, Device device) {
  if (tensor.dtype() == dtype && tensor.device() == device) return;
  const auto moved = [&](const Array& array, MemoryCategory category) {
    Array result = arrays::to_device(arrays::cast(array, dtype), device, category);
    result.storage().set_category(category);
    result.storage().extend_lineage(result.storage().id());
    return result;
  };
  note_settings_changed();
  TensorImpl& impl = tensor.impl();
  // Undoing it needs the old values, but those made in this dry run must be freed as they would be.
  if (!impl.array.storage().is_in(*Pool::of(tensor.device()))) restore_after_dry_run(impl.shared_from_this());
  const bool requires_grad = tensor.requires_grad();
  const Array gradient =
      tensor.grad().defined() ? moved(impl.leaf()->grad, MemoryCategory::gradients) : Array();
  // It gets a new leaf: a graph recorded before the move would deliver gradients of the old kind.
  impl.array = moved(impl.array, MemoryCategory::weights);
  const std::shared_ptr<Node> old = std::exchange(impl.edge, {}).node;
  if (!old) return;
  tensor.set_requires_grad(requires_grad).set_grad(make_tensor(gradient));
  if (!old->leaf) return;
  leaf_to_change(old).moved = true;
  impl.edge.node->hooks = old->hooks;
}

bool is_frozen(const Tensor& tensor) { return tensor.impl().leaf() != nullptr && !tensor.requires_grad(); }

SavePolicy either(SavePolicy a, SavePolicy b) {
  return {a.recompute_activations || b.recompute_activations, a.recompute_norms || b.recompute_norms,
          a.recompute_casts || b.recompute_casts, a.offload || b.offload};
}

Tensors without_names(const NamedTensors& named) {
  Tensors tensors;
  for (const auto& entry : named) tensors.push_back(entry.second);
  return tensors;
}

NamedTensors under_first_names(NamedTensors named) {
  std::set<const TensorImpl*> seen;
  NamedTensors distinct;
  for (auto& entry : named) {
    if (seen.insert(&entry.second.impl()).second) distinct.push_back(std::move(entry));
  }
  return distinct;
}

std::vector<std::string> names_of_lazy(const NamedTensors& named) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : named) {
    if (is_lazy(tensor)) names.push_back(name);
  }
  return names;
}

NamedTensors materialized(NamedTensors named) {
  const std::vector<std::string> lazy = names_of_lazy(named);
  check(lazy.empty(), "Module: still lazy: ", listing(lazy),
        "; call materialize_lazy_params or load_state_dict first");
  return named;
}

}  // namespace

struct Module::State {
  explicit State(const Module* module) : owner(module) {}

  void check_new_name(const std::string& name) const {
    check(!name.empty() && name.find('.') == std::string::npos, "Module: expected a name with no dot, got '",
          name, "'");
    const auto same = [&](const auto& entry) { return entry.first == name; };
    check(std::ranges::none_of(parameters, same) && std::ranges::none_of(buffers, same) &&
              std::ranges::none_of(children, same),
          "Module: the name '", name, "' is already registered");
  }

  const Module* owner;
  NamedTensors parameters;
  NamedTensors buffers;
  NamedChildren children;
  ReplayedFlag training{true};
  ReplayedFlag checkpointed{false};
  ReplayedFlag mixed_precision{false};
  SavePolicy saving;
  std::vector<std::string> checkpointed_parts;
};

Module::Module() : state_(std::make_shared<State>(this)) { note_made_in_dry_run(state_.get()); }
Module::Module(Module&& other) noexcept { *this = std::move(other); }
Module::~Module() = default;

Module& Module::operator=(Module&& other) noexcept {
  state_ = std::move(other.state_);
  if (state_) state_->owner = this;
  return *this;
}

Module::State& Module::state() const {
  check(state_ != nullptr,
        "Module: this module has been moved from; share it with a std::shared_ptr instead");
  return *state_;
}

Module::State& Module::state_to_change() {
  State& current = state();
  restore_after_dry_run(state_);
  note_settings_changed();
  return current;
}

Tensor Module::operator()(const Tensor& x) {
  const CallScope scope(*this);
  return is_checkpointed() ? checkpoint_forward(x) : forward(x);
}

Tensor Module::forward(const Tensor&) {
  fail("Module: this module does not override forward(const Tensor&)");
}

Tensor Module::register_parameter(const std::string& name, const Tensor& tensor,
                                  std::optional<bool> requires_grad) {
  state().check_new_name(name);
  check(tensor.is_leaf(), "Module: the parameter '", name, "' is the result of a recorded op; detach() it");
  array_of(tensor).storage().set_category(MemoryCategory::weights);
  tensor.set_requires_grad(requires_grad.value_or(!is_frozen(tensor)));
  return state().parameters.emplace_back(name, tensor).second;
}

Tensor Module::register_buffer(const std::string& name, const Tensor& tensor) {
  state().check_new_name(name);
  array_of(tensor).storage().set_category(MemoryCategory::weights);
  if (!tensor.requires_grad()) tensor.set_requires_grad(false);  // Or a layer tied to it would train it.
  return state().buffers.emplace_back(name, tensor).second;
}

Tensor Module::register_lazy_parameter(const std::string& name, const Shape& shape, bool requires_grad) {
  return register_parameter(name, make_lazy(shape), requires_grad);
}

Tensor Module::register_lazy_buffer(const std::string& name, const Shape& shape) {
  return register_buffer(name, make_lazy(shape));
}

void Module::add_child(const std::string& name, std::shared_ptr<Module> module) {
  state().check_new_name(name);
  check(module != nullptr, "Module: the child '", name, "' is null");
  note_settings_changed();
  state().children.emplace_back(name, std::move(module));
}

NamedTensors Module::collect(NamedTensors State::*list) const {
  NamedTensors all = state().*list;
  for (const auto& [prefix, child] : named_children()) {
    for (const auto& [name, tensor] : child->collect(list))
      all.emplace_back(concat(prefix, '.', name), tensor);
  }
  return all;
}

NamedTensors Module::parameters_and_buffers() const {
  NamedTensors all = collect(&State::parameters);
  std::ranges::move(collect(&State::buffers), std::back_inserter(all));
  return all;
}

NamedTensors Module::named_parameters() const {
  return materialized(under_first_names(collect(&State::parameters)));
}
NamedTensors Module::named_buffers() const { return under_first_names(collect(&State::buffers)); }
Tensors Module::parameters() const { return without_names(named_parameters()); }
Tensors Module::buffers() const { return without_names(named_buffers()); }
const Module::NamedChildren& Module::named_children() const { return state().children; }

std::vector<std::string> Module::lazy_names() const {
  return names_of_lazy(under_first_names(parameters_and_buffers()));
}

StateDict Module::state_dict() const {
  StateDict state;
  for (const auto& [name, tensor] : materialized(under_first_names(parameters_and_buffers())))
    state.emplace(name, tensor.detach());
  return state;
}

LoadResult Module::load_state_dict(const StoredStateDict& stored, const LoadOptions& options) {
  return CheckedLoad(parameters_and_buffers(), stored, options).apply();
}

Module& Module::to(Device device) {
  for (const auto& [name, tensor] : parameters_and_buffers()) relocate(tensor, tensor.dtype(), device);
  return *this;
}

Module& Module::to(DType dtype) {
  check(is_floating(dtype), "Module::to: expected a floating type, got ", dtype);
  for (const auto& [name, tensor] : parameters_and_buffers()) {
    if (is_floating(tensor.dtype())) relocate(tensor, dtype, tensor.device());
  }
  return *this;
}

Module& Module::train(bool training) {
  if (training != is_training()) state_to_change().training.set(training);
  for (const auto& child : named_children()) child.second->train(training);
  return *this;
}

bool Module::is_training() const { return state().training.get(); }

void Module::zero_grad() const {
  for (const auto& [name, parameter] : collect(&State::parameters)) parameter.set_grad({});
}

void Module::set_mixed_precision(bool enabled) { state_to_change().mixed_precision.set(enabled); }

Module::CallScope::CallScope(const Module& module)
    : saving_(either(save_policy(), module.state().saving)), caller_(execution_state().module) {
  if (!execution_state().autocast.in_scope && module.state().mixed_precision.get()) autocast_.emplace();
  execution_state().module = &module;
}

Module::CallScope::~CallScope() { execution_state().module = caller_; }

void Module::set_save_option(const SaveOption& option) {
  const std::vector<std::string> known = parts();
  for (const std::string& name : option.parts) {
    check(std::ranges::find(known, name) != known.end(), "set_save_option: the module has no part '", name,
          "'; it has ", listing(known));
  }
  state_to_change().saving = option.policy;
  state().checkpointed_parts = option.parts;
  set_checkpointed(option.checkpoint);
}

SaveOption Module::save_option() const {
  return {state().saving, state().checkpointed_parts, is_checkpointed()};
}

bool Module::is_part_checkpointed(std::string_view name) const {
  return std::ranges::find(state().checkpointed_parts, name) != state().checkpointed_parts.end();
}

void Module::set_checkpointed(bool checkpointed) { state_to_change().checkpointed.set(checkpointed); }
bool Module::is_checkpointed() const { return state().checkpointed.get(); }

Tensor Module::checkpoint_forward(const Tensor& x) {
  return checkpoint(
      [this, alive = keep_for_replay()](const Tensor& input) { return (alive(), forward(input)); }, x);
}

std::function<void()> Module::keep_for_replay() const {
  return [module = this, owner = weak_from_this().lock(), weak_state = std::weak_ptr(state_)] {
    const std::shared_ptr<State> state = weak_state.lock();
    check(state && state->owner == module,
          "checkpoint: a module was destroyed or moved between forward and backward");
  };
}

}  // namespace halftape::nn
