#include <halftape/autocast.h>
#include <halftape/autograd.h>

#include <algorithm>

#include "array/visit.h"
#include "autograd/node.h"
#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "optim/state.h"

// The second pass of a user's optimiser. The rule works on copies, and a kernel that knows whether the step
// is skipped keeps the results. So the host need not know, and a rule that throws has changed nothing.

namespace halftape::optim {
namespace {

class RuleCall {
 public:
  RuleCall(const OptimizerState& state, const OptimizerState::Parameter& parameter, const Decision& decision)
      : state_(state), parameter_(parameter), decision_(decision) {}

  void run_and_keep() const {
    const Array next_step = arrays::map(fn::Add{}, DType::i64, {parameter_.steps, 1});
    const std::vector<Array> computed = compute(next_step);
    // Whatever may fail comes before the first write, and that includes a visit.
    const Visits visits;
    std::vector<KeepSpec> specs;
    for (std::uint32_t i = 0; i < computed.size(); ++i) {
      specs.push_back({computed[i].buffer().as<float>(),
                       kept_values(i, kept(i).buffer_to_change(), parameter_.scales.buffer_to_change()),
                       decision_.skipped.buffer().as<bool>(), next_step.buffer().as<std::int64_t>(),
                       state_.position_of(parameter_), i});
    }
    for (const KeepSpec& spec : specs) run(state_.device(), spec);
    arrays::map_into(parameter_.steps, fn::Where{}, {decision_.skipped, parameter_.steps, next_step});
    parameter_.tensor.mark_modified();
  }

 private:
  /// The state in its order, and then the weight.
  const Array& kept(std::size_t i) const {
    return i < parameter_.state.size() ? parameter_.state[i] : array_of(parameter_.tensor);
  }

  KeptValues kept_values(std::size_t i, Buffer values, Buffer scales) const {
    if (values.dtype != DType::u8) return {values, kept(i).numel()};
    return {values,
            kept(i).numel(),
            scales.as<float>() + i,
            static_cast<int>(parameter_.state.size()),
            {.is_signed = !state_.rule.state[i].never_negative}};
  }

  Array new_floats(const Shape& shape) const {
    return Array::empty(shape, DType::f32, state_.device(), MemoryCategory::workspace);
  }

  Tensor widened(std::size_t i) const {
    const Array out = new_floats(kept(i).shape());
    if (kept(i).dtype() == DType::u8) {
      const Visits visits;
      run(state_.device(),
          DecodeSpec{kept_values(i, kept(i).buffer(), parameter_.scales.buffer()), out.buffer().as<float>()});
    } else {
      arrays::copy(out, kept(i));
    }
    return make_tensor(out);
  }

  Tensor scaled(const Array& values, int factor) const {
    const Array out = new_floats(values.shape());
    arrays::map_into(out, fn::Mul{}, {values, decision_.factors.selected(0, factor)});
    return make_tensor(out);
  }

  Array checked(const Tensor& result, std::size_t i, std::string_view name) const {
    check(result.defined() && result.shape() == kept(i).shape() && result.device() == state_.device(),
          state_.rule.name, ": expected the rule to leave '", name, "' as a ", kept(i).shape(), " tensor on ",
          state_.device());
    return arrays::contiguous(array_of(result), DType::f32);
  }

  /// In the order of `kept`.
  std::vector<Array> compute(const Array& next_step) const {
    const std::vector<NamedState>& names = state_.rule.state;
    const OptimizerState::Group& group = state_.groups[parameter_.group];
    Update update{.weight = widened(names.size()),
                  .grad = scaled(parameter_.gradient(), 0),
                  .state = {},
                  .lr = scaled(group.device_lr, 1),
                  .step = make_tensor(arrays::clone(next_step, DType::f32)),
                  .weight_decay = group.weight_decay};
    for (std::size_t i = 0; i < names.size(); ++i) update.state.emplace(names[i].name, widened(i));
    state_.rule.update(update);
    std::vector<Array> computed;
    for (std::size_t i = 0; i < names.size(); ++i)
      computed.push_back(checked(update.state[names[i].name], i, names[i].name));
    check(update.state.size() == names.size(), state_.rule.name,
          ": the rule made state that it had not named");
    computed.push_back(checked(update.weight, names.size(), "weight"));
    return computed;
  }

  const OptimizerState& state_;
  const OptimizerState::Parameter& parameter_;
  const Decision& decision_;
};

}  // namespace

void update_by_rule(const OptimizerState& state, OptimizerState::Selection chosen, const Decision& decision) {
  const NoGrad no_tape;
  const Autocast exact({.enabled = false});
  // The largest needs the most memory, so a step that lacks it fails before it has changed anything.
  std::ranges::stable_sort(chosen, std::greater(), [](const OptimizerState::Parameter* parameter) {
    return parameter->tensor.numel();
  });
  for (const OptimizerState::Parameter* parameter : chosen)
    RuleCall(state, *parameter, decision).run_and_keep();
}

}  // namespace halftape::optim
