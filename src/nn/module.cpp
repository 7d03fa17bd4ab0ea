#include <fnmatch.h>
#include <halftape/nn/lazy.h>
#include <halftape/nn/module.h>

#include <algorithm>
#include <set>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/text.h"
#include "nn/lazy.h"
#include "nn/module_state.h"
#include "nn/state_dict.h"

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
  TensorImpl& impl = tensor_to_change(tensor);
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

void ModuleState::check_new_name(const std::string& wanted) const {
  check(!wanted.empty() && wanted.find('.') == std::string::npos,
        "Module: expected a name with no dot, got '", wanted, "'");
  const auto same = [&](const auto& entry) { return entry.first == wanted; };
  check(std::ranges::none_of(parameters, same) && std::ranges::none_of(buffers, same) &&
            std::ranges::none_of(children, same),
        "Module: the name '", wanted, "' is already registered");
}

Module::Module() : state_(std::make_shared<ModuleState>(this)) { note_created(state_.get()); }
Module::Module(Module&& other) noexcept { *this = std::move(other); }
Module::~Module() = default;

Module& Module::operator=(Module&& other) noexcept {
  state_ = std::move(other.state_);
  if (state_) state_->owner = this;
  return *this;
}

ModuleState& Module::state() const {
  check(state_ != nullptr,
        "Module: this module has been moved from; share it with a std::shared_ptr instead");
  state_->revision.note_read();
  return *state_;
}

ModuleState& Module::state_to_change() {
  ModuleState& current = state();
  note_change(state_);
  current.revision.advance();
  return current;
}

Tensor Module::forward(const Tensor&) {
  fail(
      "Module: this module does not override forward(const Tensor&). If it takes other inputs, call it "
      "through "
      "its own type, which a ModuleListOf keeps");
}

Tensor Module::register_parameter(const std::string& name, const Tensor& tensor,
                                  std::optional<bool> requires_grad) {
  state().check_new_name(name);
  check(tensor.is_leaf(), "Module: the parameter '", name, "' is the result of a recorded op; detach() it");
  array_of(tensor).storage().set_category(MemoryCategory::weights);
  // A model that is being built in shards must never be whole on one rank.
  if (const BornAway* away = BornAway::scope_for(MemoryCategory::weights, tensor.device());
      away != nullptr && away->sharding() != nullptr && away->sharding()->is_worthwhile(tensor.shape()))
    array_of(tensor).move_to_shards(*away->sharding());
  tensor.set_requires_grad(requires_grad.value_or(!is_frozen(tensor)));
  return state_to_change().parameters.emplace_back(name, tensor).second;
}

Tensor Module::register_buffer(const std::string& name, const Tensor& tensor) {
  state().check_new_name(name);
  array_of(tensor).storage().set_category(MemoryCategory::weights);
  if (!tensor.requires_grad()) tensor.set_requires_grad(false);  // Or a layer tied to it would train it.
  return state_to_change().buffers.emplace_back(name, tensor).second;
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
  if (ModuleState& child = module->state(); child.parent.expired()) {
    note_change(module->state_);
    child.parent = state_;
    child.name = name;
  }
  state_to_change().children.emplace_back(name, std::move(module));
}

NamedTensors Module::collect(NamedTensors ModuleState::*list) const {
  NamedTensors all = state().*list;
  for (const auto& [prefix, child] : named_children()) {
    for (const auto& [name, tensor] : child->collect(list))
      all.emplace_back(concat(prefix, '.', name), tensor);
  }
  return all;
}

NamedTensors Module::parameters_and_buffers() const {
  NamedTensors all = collect(&ModuleState::parameters);
  std::ranges::move(collect(&ModuleState::buffers), std::back_inserter(all));
  return all;
}

NamedTensors Module::named_parameters() const {
  return materialized(under_first_names(collect(&ModuleState::parameters)));
}
NamedTensors Module::named_buffers() const { return under_first_names(collect(&ModuleState::buffers)); }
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
  for (const auto& [name, parameter] : collect(&ModuleState::parameters)) parameter.set_grad({});
}

Tensors Module::parameters_matching(std::string_view caller, const std::string& pattern) const {
  Tensors matching;
  std::vector<std::string> names;
  for (const auto& [name, parameter] : collect(&ModuleState::parameters)) {
    names.push_back(name);
    if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
        fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0)
      matching.push_back(parameter);
  }
  check(!matching.empty() || pattern == "*", caller, ": '", pattern, "' names no parameter; the module has ",
        listing(names));
  return matching;
}

Module& Module::freeze(const std::string& pattern) {
  for (const Tensor& parameter : parameters_matching("freeze", pattern))
    parameter.set_requires_grad(false).set_grad({});
  return *this;
}

Module& Module::unfreeze(const std::string& pattern) {
  for (const Tensor& parameter : parameters_matching("unfreeze", pattern))
    parameter.set_requires_grad(is_floating(parameter.dtype()));
  return *this;
}

void Module::set_mixed_precision(bool enabled) { state_to_change().mixed_precision.set(enabled); }

}  // namespace halftape::nn
