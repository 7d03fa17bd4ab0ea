#include "optim/state.h"

#include "autograd/node.h"
#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "core/log.h"

namespace halftape::optim {
namespace {

Array gradient_of(const Tensor& parameter) {
  const Leaf* leaf = parameter.impl().leaf();
  return leaf != nullptr ? leaf->grad : Array();
}

void make_or_move(Array& array, const Shape& shape, Scalar first_value, DType dtype, Device device) {
  array = array.defined() ? arrays::to_device(array, device, MemoryCategory::optimizer)
                          : arrays::full(shape, first_value, dtype, device, MemoryCategory::optimizer);
}

std::vector<ParameterSlot> slots_with_gradients(const OptimizerState& state) {
  std::vector<ParameterSlot> slots;
  for (const OptimizerState::Parameter& parameter : state.parameters) {
    Observer::tell(&Observer::on_input, parameter.tensor);
    const Array gradient = gradient_of(parameter.tensor);
    if (!gradient.defined()) continue;
    const OptimizerState::Group& group = state.groups[parameter.group];
    slots.push_back({array_of(parameter.tensor).buffer().as<float>(), gradient.buffer().as<float>(),
                     parameter.first_moment.buffer().data, parameter.second_moment.buffer().data,
                     parameter.steps.buffer().as<std::int64_t>(), group.device_lr.buffer().as<float>(),
                     gradient.numel(), static_cast<float>(group.weight_decay),
                     static_cast<std::uint32_t>(&parameter - state.parameters.data())});
  }
  return slots;
}

/// If only some gradients were combined with other ranks', the rest make the ranks' models drift apart.
void warn_of_unshared(OptimizerState& state) {
  const Tensor* unshared = nullptr;
  bool any_shared = false;
  for (const OptimizerState::Parameter& parameter : state.parameters) {
    const Leaf* leaf = parameter.tensor.impl().leaf();
    if (leaf == nullptr || !leaf->grad.defined()) continue;
    any_shared |= leaf->shared_by_ranks;
    if (!leaf->shared_by_ranks) unshared = &parameter.tensor;
  }
  if (!any_shared || unshared == nullptr || std::exchange(state.warned_of_unshared, true)) return;
  write_log(
      LogLevel::warning,
      concat(
          state.name, ": the gradient of a ", unshared->shape(),
          " parameter is not combined with the other ranks', as the rest are; give it to DataParallel::add"));
}

Decision decide(const OptimizerState& state, std::span<const ParameterSlot> slots, const Scaling& scaling,
                bool count_step) {
  const Device device = state.device();
  std::int64_t chunks = 0;
  for (const ParameterSlot& slot : slots) chunks += slot.chunks();
  const auto scratch = [&](std::int64_t bytes) {
    return Array::empty({bytes}, DType::u8, device, MemoryCategory::workspace);
  };
  const auto scalar = [&](DType dtype) { return Array::empty({}, dtype, device, MemoryCategory::optimizer); };
  const Array chunk_sums = scratch(chunks * std::int64_t{sizeof(double)});
  Decision decision{scalar(DType::boolean), scalar(DType::boolean), scalar(DType::f32),
                    scratch(sizeof(StepFactors))};

  run(device, SquareSumSpec{slots, chunk_sums.buffer().as<double>()});
  run(device, DecideSpec{.chunk_sums = chunk_sums.buffer().as<double>(),
                         .chunks = chunks,
                         .loss_scale = scaling.loss_scale.buffer().as<float>(),
                         .earlier_overflow = scaling.earlier_overflow.buffer().as<bool>(),
                         .skip_on_overflow = scaling.skip_on_overflow,
                         .max_norm = state.max_grad_norm,
                         .schedule = state.schedule,
                         .steps = count_step ? state.steps.buffer().as<std::int64_t>() : nullptr,
                         .overflow = decision.overflow.buffer().as<bool>(),
                         .skipped = decision.skipped.buffer().as<bool>(),
                         .grad_norm = decision.grad_norm.buffer().as<float>(),
                         .factors = decision.factors.buffer().as<StepFactors>()});
  return decision;
}

}  // namespace

StepResult Decision::result() const { return {make_tensor(skipped), make_tensor(grad_norm)}; }

Device OptimizerState::device() const {
  return parameters.empty() ? Device() : parameters[0].tensor.device();
}

void OptimizerState::prepare() {
  const Device home = device();
  make_or_move(steps, {}, 0, DType::i64, home);
  for (Group& group : groups) make_or_move(group.device_lr, {}, group.lr, DType::f32, home);
  for (Parameter& parameter : parameters) {
    const Tensor& tensor = parameter.tensor;
    if (!tensor.requires_grad() && !gradient_of(tensor).defined()) continue;
    check(tensor.dtype() == DType::f32, name, ": expected FP32 master weights, got a ", tensor.dtype(), ' ',
          tensor.shape(), " parameter; keep the model in FP32 and use Autocast");
    check(tensor.is_contiguous(), name, ": expected contiguous parameters, got strides ", tensor.strides(),
          " for ", tensor.shape());
    check(tensor.device() == home, name, ": expected all parameters on one device, got ", home, " and ",
          tensor.device());
    make_state_for(parameter);
  }
}

void OptimizerState::make_state_for(Parameter& parameter) const {
  const Shape& shape = parameter.tensor.shape();
  make_or_move(parameter.steps, {}, 0, DType::i64, device());
  if (moments > 0) make_or_move(parameter.first_moment, shape, 0, moment_dtype, device());
  if (moments > 1) make_or_move(parameter.second_moment, shape, 0, moment_dtype, device());
}

Decision OptimizerState::inspect(const Scaling& scaling) {
  prepare();
  return decide(*this, slots_with_gradients(*this), scaling, false);
}

Decision OptimizerState::step(const Scaling& scaling) {
  // Everything is allocated before anything is written, so running out of memory leaves no half step.
  prepare();
  const std::vector<ParameterSlot> slots = slots_with_gradients(*this);
  warn_of_unshared(*this);
  Decision decision = decide(*this, slots, scaling, !slots.empty());
  run(device(), UpdateSpec{slots, rule, decision.skipped.buffer().as<bool>(),
                           decision.factors.buffer().as<StepFactors>(), moment_dtype});
  for (const Parameter& parameter : parameters) {
    if (gradient_of(parameter.tensor).defined()) parameter.tensor.mark_modified();
  }
  return decision;
}

}  // namespace halftape::optim
