#include "ops/op.h"

#include "core/check.h"
#include "core/state.h"
#include "saving/casts.h"
#include "saving/checkpoint.h"
#include "saving/saving.h"

namespace halftape {

Op::Op(std::string_view name, std::size_t input_count)
    : name_(name),
      input_count_(input_count),
      first_new_storage_(Storage::next_id()),
      lineage_(std::hash<std::string_view>()(name)) {
  if (Observer::any_needs(&ObserverNeeds::values))
    observed_ = std::make_unique<Arguments>(Arguments{std::vector<Array>(input_count)});
}

Op::Op(std::string_view name, std::initializer_list<std::reference_wrapper<const Tensor>> inputs)
    : Op(name, inputs.size()) {
  std::optional<Device> device;
  std::size_t position = 0;
  for (const Tensor& input : inputs) {
    add_input(input, position++);
    if (!input.defined()) continue;
    if (!device) device = input.device();
    check(input.device() == *device, name, ": expected all tensors on one device, got ", *device, " and ",
          input.device());
  }
}

Op Op::over(std::string_view name, const Tensors& inputs) {
  Op op(name, inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) op.add_input(inputs[i], i);
  return op;
}

void Op::add_input(const Tensor& input, std::size_t position) {
  if (!input.defined()) return;
  const Edge& edge = input.impl().edge;
  depends_on(position, array_of(input).lineage());
  Observer::tell(&Observer::on_input, input);
  if (observed_) observed_->arrays[position] = array_of(input);
  if (!edge.requires_grad() || !execution_state().grad_enabled) return;
  if (!recording()) start_recording();
  node_->inputs[position] = edge;
}

void Op::start_recording() {
  node_ = std::make_shared<Node>(name_);
  node_->inputs.grow_to(input_count_);
  Observer::tell(&Observer::on_recorded, *node_);
}

Array Op::operand(const Tensor& input, DType dtype) {
  note_cast(input, dtype);
  return cast_off_tape(input, dtype);
}

void Op::note_cast(const Tensor& input, DType dtype) {
  if (!recording() || input.dtype() == dtype) return;
  for (Edge& edge : node_->inputs) {
    if (edge.node == input.impl().edge.node && edge.output == input.impl().edge.output) edge.cast_to = dtype;
  }
}

void Op::save_if(bool needed, const Array& array) {
  if (!recording() && !in_checkpoint()) return;
  const std::uint64_t cause = hash_combine(lineage_, saves_++);
  auto slot = array.defined() ? save_for_backward(name_, array, cause, needed && recording()) : nullptr;
  if (!recording()) return;
  node_->saved.push_back(std::move(slot));
}

Tensor Op::add_output(Array output, bool differentiable) {
  // A view keeps the lineage of the storage that it shares.
  const bool is_view = output.storage().id() < first_new_storage_;
  if (!is_view) {
    output.storage().extend_lineage(lineage_++);  // Each output gets a lineage of its own.
    if (observed_) Observer::tell(&Observer::on_result, name_, *observed_, output);
  }
  Edge edge;
  if (recording()) {
    if (differentiable && is_floating(output.dtype()))
      edge = {node_, static_cast<int>(node_->outputs.size())};
    node_->outputs.push_back({output.shape(), output.dtype(), output.device(), is_view, rounds_to_});
    if (output.device().is_cuda()) node_->stream = current_stream(output.device());
  }
  return make_tensor(std::move(output), std::move(edge));
}

}  // namespace halftape
