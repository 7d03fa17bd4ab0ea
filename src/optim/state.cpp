#include "optim/state.h"

#include "autograd/node.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/log.h"
#include "nn/homes.h"
#include "optim/gradient_norm.h"
#include "optim/slices.h"

namespace halftape::optim {
namespace {

/// Below this, as for a bias or a norm, 8 bits would save next to nothing.
constexpr std::int64_t least_coded_elements = 4096;

void make_or_move(Array& array, const Shape& shape, Scalar first_value, DType dtype, Device device) {
  array = array.defined() ? arrays::to_device(array, device, MemoryCategory::optimizer)
                          : arrays::full(shape, first_value, dtype, device, MemoryCategory::optimizer);
}

/// `block` is how many of its elements go with a block of the parameter's.
void make_in_shards(Array& array, const Sharding& sharding, std::int64_t block, const Shape& shape,
                    Scalar first_value, DType dtype, Device device) {
  if (array.defined()) return array.move_to_shards(sharding, block);
  array = Array::zeros_in_shards(sharding, shape, dtype, device, MemoryCategory::optimizer, block);
  arrays::fill(array.own_part(), first_value);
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
          state.rule.name, ": the gradient of a ", unshared->shape(),
          " parameter is not combined with the other ranks', as the rest are; give it to DataParallel::add"));
}

/// The most that visits the device at once in a fused update, with room for each array's alignment.
std::size_t largest_slice_bytes(const OptimizerState::Selection& chosen) {
  std::size_t largest = 0;
  for (const OptimizerState::Parameter* parameter : chosen) {
    const OptimizerState::Operands operands(*parameter);
    const std::vector<Array> used = operands.all();
    const std::int64_t count = operands.weight.numel();
    if (count == 0) continue;
    const double share =
        std::min(static_cast<double>(slice_length(used, count)) / static_cast<double>(count), 1.0);
    std::size_t bytes = 0;
    for (const Array& array : used) {
      if (array.is_away())
        bytes += static_cast<std::size_t>(share * static_cast<double>(array.storage().size())) +
                 2 * MemoryResource::alignment;
    }
    largest = std::max(largest, bytes);
  }
  return largest;
}

}  // namespace

Decision Decision::empty(Device device) {
  const auto scalar = [&](DType dtype) { return Array::empty({}, dtype, device, MemoryCategory::optimizer); };
  return {scalar(DType::boolean), scalar(DType::boolean), scalar(DType::f32),
          Array::empty({2}, DType::f32, device, MemoryCategory::workspace)};
}

StepResult Decision::result() const { return {make_tensor(skipped), make_tensor(grad_norm)}; }

Array OptimizerState::Parameter::gradient() const {
  const Leaf* leaf = tensor.impl().leaf();
  return leaf != nullptr ? leaf->grad : Array();
}

OptimizerState::Operands::Operands(const Parameter& parameter)
    : weight(array_of(parameter.tensor)),
      gradient(parameter.gradient()),
      state(parameter.state),
      scales(parameter.scales) {
  if (!weight.is_in_shards() || !std::ranges::all_of(all(), &Array::is_in_shards)) return;
  for (Array* array : {&weight, &gradient, &scales}) *array = array->own_part();
  for (Array& array : state) array = array.own_part();
}

std::vector<Array> OptimizerState::Operands::all() const {
  std::vector<Array> arrays = state;
  arrays.insert(arrays.end(), {scales, weight, gradient});
  std::erase_if(arrays, [](const Array& array) { return !array.defined(); });
  return arrays;
}

Device OptimizerState::device() const {
  return parameters.empty() ? Device() : parameters[0].tensor.device();
}

std::vector<Array> OptimizerState::arrays_of(const Parameter& parameter) const {
  std::vector<Array> all = parameter.state;
  all.push_back(parameter.scales);
  std::erase_if(all, [](const Array& array) { return !array.defined(); });
  return all;
}

OptimizerState::Selection OptimizerState::with_gradients() const {
  Selection chosen;
  for (const Parameter& parameter : parameters) {
    Observer::tell(&Observer::on_input, parameter.tensor);
    if (parameter.gradient().defined()) chosen.push_back(&parameter);
  }
  return chosen;
}

void OptimizerState::prepare() {
  const Device home = device();
  make_or_move(steps, {}, 0, DType::i64, home);
  for (Group& group : groups) make_or_move(group.device_lr, {}, group.lr, DType::f32, home);
  for (Parameter& parameter : parameters) {
    const Tensor& tensor = parameter.tensor;
    if (!tensor.requires_grad() && !parameter.gradient().defined()) continue;
    check(tensor.dtype() == DType::f32 || tensor.dtype() == DType::bf16, rule.name,
          ": expected FP32 master weights or BF16 weights, got a ", tensor.dtype(), ' ', tensor.shape(),
          " parameter; keep the model in FP32 and use Autocast");
    check(tensor.is_contiguous(), rule.name, ": expected contiguous parameters, got strides ",
          tensor.strides(), " for ", tensor.shape());
    check(tensor.device() == home, rule.name, ": expected all parameters on one device, got ", home, " and ",
          tensor.device());
    make_state_for(parameter);
  }
}

void OptimizerState::make_state_for(Parameter& parameter) const {
  const Shape& shape = parameter.tensor.shape();
  const bool too_small = options.state_dtype == DType::u8 && shape.numel() < least_coded_elements;
  make_or_move(parameter.steps, {}, 0, DType::i64, device());
  const Leaf* leaf = parameter.tensor.impl().leaf();
  const BornAway at_home(leaf != nullptr ? leaf->state_home : Home::device, MemoryCategory::optimizer,
                         device());
  const auto make = [&](Array& array, const Shape& own_shape, int zero, DType dtype, std::int64_t block) {
    if (leaf != nullptr && leaf->sharding && block > 0)
      make_in_shards(array, *leaf->sharding, block, own_shape, zero, dtype, device());
    else
      make_or_move(array, own_shape, zero, dtype, device());
  };
  parameter.state.resize(rule.state.size());
  bool any_coded = false;
  for (std::size_t i = 0; i < rule.state.size(); ++i) {
    const NamedState& named = rule.state[i];
    const DType dtype = named.shape || too_small ? DType::f32 : options.state_dtype;
    const int zero = dtype == DType::u8 ? math::DynamicMap{!named.never_negative}.zero() : 0;
    // State with a shape of its own has no blocks, so every rank keeps all of it.
    make(parameter.state[i], named.shape ? named.shape(shape) : shape, zero, dtype,
         named.shape ? 0 : Sharding::block_elements);
    any_coded |= dtype == DType::u8;
  }
  const std::int64_t names = std::ssize(rule.state);
  if (any_coded)
    make(parameter.scales, {ceil_div(shape.numel(), coded_block), names}, 0, DType::f32,
         Sharding::block_elements / coded_block * names);
  for (const Array& array : arrays_of(parameter)) note_state_of(parameter.tensor, array);
}

void OptimizerState::require_whole_steps() const {
  check(!is_half_stepped, rule.name,
        ": an update in backward failed after it had changed some parameters, so this state can be neither "
        "saved nor stepped; load an earlier one");
}

Decision OptimizerState::inspect(const Scaling& scaling) {
  prepare();
  const Selection chosen = with_gradients();
  const GradientNorm norm(*this, chosen);
  Decision decision = Decision::empty(device());
  norm.measure(chosen);
  norm.decide(decision, scaling, /*counts_step=*/false);
  return decision;
}

void OptimizerState::update(const Selection& chosen, const Decision& decision) const {
  if (fused)
    update_fused(*this, chosen, decision);
  else
    update_by_rule(*this, chosen, decision);
}

Decision OptimizerState::step(const Scaling& scaling) {
  require_whole_steps();
  prepare();
  const Selection chosen = with_gradients();
  warn_of_unshared(*this);
  const GradientNorm norm(*this, chosen);
  Decision decision = Decision::empty(device());
  norm.measure(chosen);
  const VisitRoom room(device(), fused ? largest_slice_bytes(chosen) : 0);
  // From here a fused update allocates nothing, so running out of memory leaves no half step. A user's rule
  // does allocate, and its step counts only once it is over.
  norm.decide(decision, scaling, fused && !chosen.empty());
  update(chosen, decision);
  if (!fused) norm.decide(decision, scaling, !chosen.empty());
  return decision;
}

}  // namespace halftape::optim
