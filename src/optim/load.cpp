#include "optim/load.h"

#include <halftape/factories.h>

#include <algorithm>
#include <cmath>

#include "autograd/node.h"
#include "core/check.h"
#include "core/log.h"

namespace halftape::optim {
namespace {

/// A frozen parameter has no keys, so only this tells a longer list from a frozen tail. Older states lack it.
constexpr const char* count_key = "parameter_count";

std::string rate_key(std::size_t group) { return concat("group.", group, ".lr"); }

std::string parameter_prefix(std::size_t position) { return concat("parameter.", position, '.'); }

/// Undefined where the parameter has none.
std::map<std::string, Array> arrays_by_key(const OptimizerState& state, std::size_t position) {
  const OptimizerState::Parameter& parameter = state.parameters[position];
  const std::string prefix = parameter_prefix(position);
  std::map<std::string, Array> arrays{{prefix + steps_key, parameter.steps},
                                      {prefix + scales_key, parameter.scales}};
  for (std::size_t i = 0; i < state.rule.state.size(); ++i)
    arrays[prefix + state.rule.state[i].name] = i < parameter.state.size() ? parameter.state[i] : Array();
  return arrays;
}

/// An older state may have positions in its host's locale, as in `parameter.1,000.steps`.
StoredStateDict with_plain_positions(const StoredStateDict& stored) {
  StoredStateDict plain;
  for (const auto& [key, tensor] : stored) {
    const std::size_t begin = key.find('.') + 1;
    const std::size_t end = key.rfind('.');
    std::string position = begin > 0 && end > begin ? key.substr(begin, end - begin) : "";
    std::erase_if(position, [](char c) { return c < '0' || c > '9'; });
    const std::string renamed = position.empty() ? key : key.substr(0, begin) + position + key.substr(end);
    plain.emplace(stored.contains(renamed) ? key : renamed, tensor);
  }
  return plain;
}

}  // namespace

StateDict state_dict_of(const OptimizerState& state) {
  const auto number = [](auto value) { return from_vector(std::vector{value}, {}); };
  StateDict all{{steps_key, make_tensor(state.steps)},
                {count_key, number(std::int64_t{std::ssize(state.parameters)})}};
  for (std::size_t i = 0; i < state.groups.size(); ++i) all.emplace(rate_key(i), number(state.groups[i].lr));
  for (std::size_t i = 0; i < state.parameters.size(); ++i) {
    for (const auto& [key, array] : arrays_by_key(state, i)) {
      if (array.defined()) all.emplace(key, make_tensor(array));
    }
  }
  return all;
}

OptimizerLoad::OptimizerLoad(Optimizer& optimizer, const StoredStateDict& stored)
    : optimizer_(optimizer), stored_(with_plain_positions(stored)) {
  optimizer.state()->prepare();
  loaded_ = *optimizer.state();
  loaded_.is_half_stepped = false;
  if (const auto count = stored_.find(count_key); count != stored_.end()) {
    const auto parameters = count->second.read().item<std::int64_t>();
    check(parameters == std::ssize(loaded_.parameters), "load_state_dict: the state is for ", parameters,
          " parameters, and this ", loaded_.rule.name, " has ", loaded_.parameters.size());
  }

  std::vector<std::string> absent;
  if (!stored_.contains(count_key)) absent.emplace_back(count_key);
  for (std::size_t i = 0; i < loaded_.parameters.size(); ++i) {
    const auto arrays = arrays_by_key(loaded_, i);
    if (std::ranges::any_of(arrays, [&](const auto& entry) { return stored_.contains(entry.first); })) {
      loaded_.make_state_for(loaded_.parameters[i]);
      const bool was_coded = stored_.contains(parameter_prefix(i) + scales_key);
      check(was_coded == loaded_.parameters[i].scales.defined(), "load_state_dict: the stored state is ",
            was_coded ? "" : "not ", "in 8 bits, and that of this ", loaded_.rule.name,
            was_coded ? " is not" : " is");
      continue;
    }
    for (const auto& [key, array] : arrays) {
      absent.push_back(key);
      if (array.defined()) to_clear_.push_back(array);
    }
  }
  StateDict targets = state_dict_of(loaded_);
  for (const std::string& key : absent) targets.erase(key);
  copies_.emplace(targets, stored_);

  for (const auto& [key, tensor] : stored_) {
    if (key == steps_key || key.ends_with(concat('.', steps_key)))
      check(tensor.read().item<std::int64_t>() >= 0, "load_state_dict: '", key, "' is negative");
  }
  for (std::size_t i = 0; i < loaded_.groups.size(); ++i) {
    const double rate = rates_.emplace_back(stored_.at(rate_key(i)).read().item<double>());
    check(rate >= 0 && std::isfinite(rate), loaded_.rule.name, ": expected a finite lr of 0 or more, got ",
          rate);
  }
}

void OptimizerLoad::apply() const {
  const std::int64_t steps_before = optimizer_.step_count();
  copies_->apply();
  for (const Array& array : to_clear_) make_tensor(array).zero_();
  *optimizer_.state() = loaded_;
  for (std::size_t i = 0; i < rates_.size(); ++i) optimizer_.set_lr(rates_[i], i);

  const std::int64_t steps = optimizer_.step_count();
  if (steps != steps_before && schedule_factor(loaded_.options.schedule, steps) == 0) {
    write_log(
        LogLevel::warning,
        concat(loaded_.rule.name, ": the loaded state is at step ", steps, " and the schedule ends at step ",
               loaded_.options.schedule.total_steps, ", so the learning rate is 0 from here on"));
  }
}

}  // namespace halftape::optim
