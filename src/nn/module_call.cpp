#include <halftape/nn/module.h>

#include <algorithm>

#include "autograd/site.h"
#include "core/text.h"
#include "nn/module_state.h"

// A module's call as a region, and the options that it has of its own.

namespace halftape::nn {
namespace {

void advance_revisions(const Module& module) {
  ModuleState::of(module).revision.advance();
  for (const auto& child : module.named_children()) advance_revisions(*child.second);
}

}  // namespace

void set_choices(Module& model, const std::shared_ptr<const Choices>& choices) {
  if (choices == ModuleState::of(model).choices) return;
  ModuleState::to_change(model).choices = choices;
  advance_revisions(model);
}

std::unique_ptr<Region> ModuleState::open_region(const Tensor* input) const {
  if (!Choices::any()) return nullptr;
  std::vector<std::shared_ptr<const ModuleState>> line{{std::shared_ptr<void>(), this}};
  while (const auto next = line.back()->parent.lock()) line.push_back(next);
  const auto planned =
      std::ranges::find_if(line, [](const auto& state) { return state->choices != nullptr; });
  std::shared_ptr<const Choices> in_force =
      Region::choices_in_force(planned != line.end() ? (*planned)->choices : nullptr);
  if (!in_force) return nullptr;

  // Its name is its path from the module that is running, or else from the root.
  const void* running = Region::innermost() != nullptr ? Site::current().module : nullptr;
  std::string path;
  for (const auto& state : line) {
    if (state.get() != this && state->owner == running) break;
    const bool is_own = state->choices == in_force;
    const bool is_root = is_own || state == line.back();
    const char* root = is_own || !in_force->for_a_model() ? model_root : other_root;
    std::string longer = is_root ? root : state->name;
    if (!path.empty()) longer.append(1, '.').append(path);
    path = std::move(longer);
    if (is_root) break;
  }
  return std::make_unique<Region>(std::move(in_force), std::move(path), owner, input);
}

Module::CallScope::CallScope(const Module& module, const Tensor* input)
    : region_(module.state().open_region(input), module.state().saving, module.is_checkpointed()) {
  if (!execution_state().autocast.in_scope && module.state().mixed_precision.get()) autocast_.emplace();
  std::shared_ptr<const Site>& site = execution_state().site;
  callers_site_ = std::exchange(site, Site::with(site, &Site::module, &module));
}

Module::CallScope::~CallScope() { execution_state().site = std::move(callers_site_); }

Tensor Module::operator()(const Tensor& x) {
  const CallScope scope(*this, &x);
  return scope.region().is_checkpoint() ? checkpoint_forward(x) : forward(x);
}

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
  return detail::call_for_replay(
      [this, alive = keep_for_replay()](const Tensor& input) { return (alive(), forward(input)); }, x);
}

std::function<void()> Module::keep_for_replay() const {
  return [module = this, owner = weak_from_this().lock(), weak_state = std::weak_ptr(state_)] {
    const std::shared_ptr<ModuleState> state = weak_state.lock();
    check(state && state->owner == module,
          "checkpoint: a module was destroyed or moved between forward and backward");
  };
}

}  // namespace halftape::nn
