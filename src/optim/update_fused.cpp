#include <map>

#include "autograd/node.h"
#include "backend/run.h"
#include "optim/slices.h"
#include "optim/state.h"

// The second pass of SGD and AdamW: one kernel for all the parameters of a format.

namespace halftape::optim {
namespace {

/// Of the moments, and of the weights.
using Format = std::pair<DType, DType>;

Format format_of(const OptimizerState::Parameter& parameter) {
  return {parameter.state.empty() ? DType::f32 : parameter.state[0].dtype(), parameter.tensor.dtype()};
}

ParameterSlot slot_for(const OptimizerState& state, const OptimizerState::Parameter& parameter,
                       const OptimizerState::Operands& operands, std::int64_t begin, std::int64_t end) {
  const auto to_change = [&](const Array& array) {
    return elements_of(array, begin, end).buffer_to_change().data;
  };
  const auto moment = [&](std::size_t i) {
    return i < operands.state.size() ? to_change(operands.state[i]) : nullptr;
  };
  const std::int64_t names = std::ssize(operands.state);
  const Array scales =
      elements_of(operands.scales, begin / coded_block * names, ceil_div(end, coded_block) * names);
  const OptimizerState::Group& group = state.groups[parameter.group];
  return {.value = to_change(operands.weight),
          .grad = elements_of(operands.gradient, begin, end).buffer().data,
          .first_moment = moment(0),
          .second_moment = moment(1),
          .scales = scales.buffer_to_change().as<float>(),
          .steps = parameter.steps.buffer().as<std::int64_t>(),
          .lr = group.device_lr.buffer().as<float>(),
          .count = end - begin,
          .weight_decay = static_cast<float>(group.weight_decay),
          .position = state.position_of(parameter)};
}

}  // namespace

void update_fused(const OptimizerState& state, const OptimizerState::Selection& chosen,
                  const Decision& decision) {
  const auto launch = [&](std::span<const ParameterSlot> slots, Format format, std::int64_t first_element) {
    run(state.device(),
        UpdateSpec{slots, state.fused.value(), decision.skipped.buffer().as<bool>(),
                   decision.factors.buffer().as<StepFactors>(), format.first, format.second, first_element});
  };
  std::map<Format, std::vector<ParameterSlot>> on_device;
  for (const OptimizerState::Parameter* parameter : chosen) {
    const OptimizerState::Operands operands(*parameter);
    const std::vector<Array> used = operands.all();
    const std::int64_t count = operands.weight.numel();
    parameter->tensor.mark_modified();
    if (count == 0 || std::ranges::none_of(used, &Array::is_away)) {
      on_device[format_of(*parameter)].push_back(slot_for(state, *parameter, operands, 0, count));
      continue;
    }
    visit_in_slices(used, count, [&](std::int64_t begin, std::int64_t end) {
      const ParameterSlot slot = slot_for(state, *parameter, operands, begin, end);
      launch({&slot, 1}, format_of(*parameter), begin);
    });
  }
  for (const auto& [format, slots] : on_device) launch(slots, format, 0);
}

}  // namespace halftape::optim
