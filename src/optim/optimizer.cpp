#include <halftape/nn/lazy.h>
#include <halftape/optim.h>

#include <cmath>
#include <set>

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/lasting.h"
#include "optim/load.h"
#include "optim/state.h"

namespace halftape::optim {
namespace {

double non_negative(std::string_view op, std::string_view setting, double value) {
  check(value >= 0 && std::isfinite(value), op, ": expected a finite ", setting, " of 0 or more, got ",
        value);
  return value;
}

void check_schedule(const Schedule& schedule) {
  check(schedule.warmup_steps >= 0 &&
            (schedule.total_steps == 0 || schedule.total_steps >= schedule.warmup_steps),
        "Schedule: expected 0 <= warmup_steps <= total_steps, got ", schedule.warmup_steps, " and ",
        schedule.total_steps);
  non_negative("Schedule", "min_factor", schedule.min_factor);
}

std::shared_ptr<OptimizerState> make_state(Rule rule, std::optional<UpdateRule> fused,
                                           const OptimizerOptions& options) {
  check_schedule(options.schedule);
  const DType dtype = options.state_dtype;
  check(dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::u8, rule.name,
        ": expected a state_dtype of f32 or bf16, or u8 for 8-bit blocks, got ", dtype);
  non_negative(rule.name, "max_grad_norm", options.max_grad_norm);
  return std::make_shared<OptimizerState>(OptimizerState{std::move(rule), fused, options});
}

template <class Options>
OptimizerOptions shared_options(const Options& options) {
  return {options.lr, options.weight_decay, options.max_grad_norm, options.schedule, options.state_dtype};
}

std::shared_ptr<OptimizerState> make_state(const SGDOptions& options) {
  non_negative("SGD", "momentum", options.momentum);
  check(!options.nesterov || options.momentum > 0, "SGD: nesterov needs a momentum");
  Rule rule{"SGD", {}, nullptr};
  if (options.momentum > 0) rule.state.push_back({"first_moment"});
  return make_state(std::move(rule), SgdRule{static_cast<float>(options.momentum), options.nesterov},
                    shared_options(options));
}

std::shared_ptr<OptimizerState> make_state(const AdamWOptions& options) {
  for (const double beta : {options.beta1, options.beta2}) {
    check(beta >= 0 && beta < 1, "AdamW: expected betas in [0, 1), got ", beta);
  }
  const AdamWRule fused{.beta1 = static_cast<float>(options.beta1),
                        .beta2 = static_cast<float>(options.beta2),
                        .first_rate = static_cast<float>(1 - options.beta1),
                        .second_rate = static_cast<float>(1 - options.beta2),
                        .log_beta1 = static_cast<float>(std::log(options.beta1)),
                        .log_beta2 = static_cast<float>(std::log(options.beta2)),
                        .eps = static_cast<float>(non_negative("AdamW", "eps", options.eps))};
  return make_state({"AdamW", {{"first_moment"}, {.name = "second_moment", .never_negative = true}}, nullptr},
                    fused, shared_options(options));
}

Rule checked_rule(Rule rule) {
  check(rule.update != nullptr, rule.name, ": expected a rule with an update");
  std::set<std::string_view> taken{"", steps_key, scales_key};
  for (const NamedState& state : rule.state) {
    check(taken.insert(state.name).second && state.name.find('.') == std::string::npos, rule.name, ": '",
          state.name, "' cannot name state; expected distinct names with no dot, other than ", steps_key,
          " and ", scales_key);
  }
  return rule;
}

void add_group(OptimizerState& state, const ParamGroup& group) {
  std::set<const TensorImpl*> seen;
  for (const OptimizerState::Parameter& parameter : state.parameters) seen.insert(&parameter.tensor.impl());
  for (const Tensor& tensor : group.params) {
    check(!nn::is_lazy(tensor), state.rule.name,
          ": a parameter is still lazy; call materialize_lazy_params first");
    check(tensor.is_leaf(), state.rule.name, ": the ", tensor.shape(),
          " parameter is the result of a recorded op, not a leaf");
    check(seen.insert(&tensor.impl()).second, state.rule.name, ": a ", tensor.shape(),
          " parameter is listed twice");
    array_of(tensor).storage().set_category(MemoryCategory::weights);
    state.parameters.push_back({tensor, state.groups.size()});
  }
  state.groups.push_back({non_negative(state.rule.name, "lr", group.lr.value_or(state.options.lr)),
                          non_negative(state.rule.name, "weight_decay",
                                       group.weight_decay.value_or(state.options.weight_decay))});
}

void check_group(const OptimizerState& state, std::size_t group) {
  check(group < state.groups.size(), state.rule.name, ": group ", group, " is out of range for ",
        state.groups.size(), " groups");
}

}  // namespace

Schedule warmup_cosine(std::int64_t warmup_steps, std::int64_t total_steps, double min_factor) {
  const Schedule schedule{warmup_steps, total_steps, min_factor};
  check_schedule(schedule);
  return schedule;
}

Optimizer::Optimizer(std::shared_ptr<OptimizerState> state, const std::vector<ParamGroup>& groups)
    : state_(std::move(state)) {
  note_created(state_.get());
  for (const ParamGroup& group : groups) add_group(*state_, group);
  check(!state_->parameters.empty(), state_->rule.name, ": got no parameters");
  // Made now, the moments do not land among the first step's activations and fragment the pool.
  state_->prepare();
}

Optimizer::Optimizer(Rule rule, const std::vector<ParamGroup>& groups, const OptimizerOptions& options)
    : Optimizer(make_state(checked_rule(std::move(rule)), std::nullopt, options), groups) {}

Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

const std::shared_ptr<OptimizerState>& Optimizer::state() const {
  check(state_ != nullptr, "Optimizer: this optimiser has been moved from");
  note_change(state_);
  state_->revision.note_read();
  return state_;
}

StepResult Optimizer::step() { return state()->step({}).result(); }

void Optimizer::zero_grad() const {
  for (const OptimizerState::Parameter& parameter : state()->parameters) parameter.tensor.set_grad({});
}

void Optimizer::add_param_group(const ParamGroup& group) {
  OptimizerState extended = *state();  // A refused group changes nothing.
  add_group(extended, group);
  extended.prepare();
  *state() = std::move(extended);
  state()->revision.advance();
}

Tensors Optimizer::parameters() const {
  Tensors tensors;
  for (const OptimizerState::Parameter& parameter : state()->parameters) tensors.push_back(parameter.tensor);
  return tensors;
}

void Optimizer::set_lr(double lr, std::optional<std::size_t> group) {
  non_negative(state()->rule.name, "lr", lr);
  if (group) check_group(*state(), *group);
  Observer::tell(&Observer::on_host_value, "sets the learning rate from the host");
  for (std::size_t i = 0; i < state()->groups.size(); ++i) {
    if (group.value_or(i) != i) continue;
    state()->groups[i].lr = lr;
    arrays::fill(state()->groups[i].device_lr, lr);
  }
}

double Optimizer::lr(std::size_t group) const {
  check_group(*state(), group);
  return state()->groups[group].lr * schedule_factor(state()->options.schedule, step_count());
}

std::int64_t Optimizer::step_count() const { return make_tensor(state()->steps).item<std::int64_t>(); }

StateDict Optimizer::state_dict() const {
  state()->require_whole_steps();
  state()->prepare();
  return state_dict_of(*state());
}

void Optimizer::load_state_dict(const StoredStateDict& stored) { OptimizerLoad(*this, stored).apply(); }

SGD::SGD(const Tensors& params, const SGDOptions& options) : SGD(std::vector{ParamGroup{params}}, options) {}
SGD::SGD(const std::vector<ParamGroup>& groups, const SGDOptions& options)
    : Optimizer(make_state(options), groups) {}

AdamW::AdamW(const Tensors& params, const AdamWOptions& options)
    : AdamW(std::vector{ParamGroup{params}}, options) {}
AdamW::AdamW(const std::vector<ParamGroup>& groups, const AdamWOptions& options)
    : Optimizer(make_state(options), groups) {}

}  // namespace halftape::optim
