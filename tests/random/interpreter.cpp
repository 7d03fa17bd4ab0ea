#include "random/interpreter.h"

#include <halftape/checkpoint.h>
#include <halftape/factories.h>
#include <halftape/nn/layers.h>
#include <halftape/ops.h>
#include <halftape/saving.h>

#include "autograd/engine.h"
#include "core/state.h"
#include "random/catalog.h"
#include "support/staging.h"

namespace halftape::programs {
namespace {

/// Has every value that shares the tensor's storage view a copy of it instead, at the same place on the tape.
void move_to_a_copy(const Tensor& tensor, Tensors& values) {
  const Array shared = array_of(tensor);
  std::byte* start = static_cast<std::byte*>(tensor.data_ptr()) - shared.offset() * size_of(tensor.dtype());
  const auto bytes = static_cast<std::int64_t>(shared.storage().owned_bytes());
  const Tensor copy = from_blob(start, {bytes}, {.dtype = DType::u8, .device = tensor.device()}).clone();
  for (Tensor& value : values) {
    if (value.defined() && array_of(value).shared_storage() == shared.shared_storage())
      value = make_tensor(array_of(value).on(array_of(copy).shared_storage()), value.impl().edge);
  }
}

bool is_writable(const Tensor& tensor) {
  for (int dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1 && tensor.strides()[dim] == 0) return false;
  }
  return is_floating(tensor.dtype()) && tensor.numel() > 0;
}

struct Executor {
  void execute(const std::vector<Step>& steps, Tensors& values) const {
    for (const Step& step : steps) {
      if (step.name == "checkpoint") {
        execute_checkpoint(step, values);
      } else if (step.name == "autocast") {
        const Autocast scope(autocast_options(step));
        execute(step.body, values);
      } else if (step.name == "saving") {
        const Call policy(step, values);
        const SaveScope scope({policy.flag(0), policy.flag(1), policy.flag(2), policy.flag(3)});
        execute(step.body, values);
      } else if (step.name == "no_grad") {
        const NoGrad scope;
        execute(step.body, values);
        // An op with nothing to do returns its input, and whether it has anything to do depends on the types.
        for (const Value result : step.results) values[result.id] = values[result.id].detach();
      } else if (step.name == "write") {
        write(step, values);
      } else {
        const Tensors results = evaluate(step, Call(step, values));
        for (std::size_t i = 0; i < results.size(); ++i) values[step.results[i].id] = results[i];
      }
    }
  }

  void execute_checkpoint(const Step& scope, Tensors& values) const {
    Tensors captured(values.size());
    for (const Value value : values_read(scope.body)) captured[value.id] = values[value.id];
    for (const Argument& passed : scope.arguments) captured[std::get<Value>(passed).id] = {};
    const auto body = [this, &scope, captured](const Tensors& passed) {
      Tensors inside = captured;
      for (std::size_t i = 0; i < passed.size(); ++i)
        inside[std::get<Value>(scope.arguments[i]).id] = passed[i];
      execute(scope.body, inside);
      return inside;
    };
    const Tensors inside = checkpoint(body, Call(scope, values).tensors);
    for (const Value result : scope.results) values[result.id] = inside[result.id];
  }

  void write(const Step& step, Tensors& values) const {
    const Call call(step, values);
    if (!is_writable(call[0])) return;
    if (copies_on_write) move_to_a_copy(call[0], values);
    Call(step, values)[0].detach().mul_(call.number(1));
  }

  const Evaluate& evaluate;
  bool copies_on_write;
};

struct Holder : nn::Module {
  /// With no word on whether it trains.
  explicit Holder(const Tensor& weight) { register_parameter("weight", weight); }
  Holder(const Tensor& weight, bool trainable) { register_parameter("weight", weight, trainable); }
};

Tensor made_as_asked(const Input& leaf, Device device) {
  if (leaf.origin == Origin::bare) return tensor_of(leaf, device);
  Tensor weight = from_vector(leaf.elements, leaf.shape, {DType::f32});
  Holder(weight, leaf.trainable).to(leaf.dtype).to(device);
  if (leaf.origin == Origin::tied && weight.dim() == 2) return nn::Linear(weight).weight();
  return leaf.origin == Origin::tied ? Holder(weight).parameters()[0] : weight;
}

void send_away(const Tensor& leaf, bool prefers_file) {
  const bool has_host = leaf.device().is_cuda();
  set_home(leaf, has_host && !prefers_file ? Home::host : Home::file);
  if (has_host && leaf.requires_grad()) set_gradient_home(leaf, Home::host);
}

Tensor copy_on_cpu(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  const Tensor copy = tensor.detach().to(Device::cpu()).clone();
  return tensor.requires_grad() ? copy.set_requires_grad() : copy;
}

Tensors differentiate(Pass pass, const Tensors& outputs, const Tensors& weights, const Tensors& leaves) {
  if (outputs.empty()) return Tensors(leaves.size());
  if (pass == Pass::grad) return grad(outputs, leaves, {.grad_outputs = weights, .allow_unused = true});
  Tensor loss = sum(outputs[0] * weights[0]);
  for (std::size_t i = 1; i < outputs.size(); ++i) loss = loss + sum(outputs[i] * weights[i]);
  if (pass == Pass::backward_in_two_halves) {
    loss = loss / 2;
    loss.backward({.retain_graph = true});
  }
  loss.backward();
  Tensors gradients;
  for (const Tensor& leaf : leaves) gradients.push_back(leaf.grad());
  return gradients;
}

}  // namespace

Call::Call(const Step& step, const Tensors& values) : arguments(step.arguments) {
  for (const Argument& argument : arguments) {
    const Value* value = std::get_if<Value>(&argument);
    tensors.push_back(value != nullptr ? values[value->id] : Tensor());
  }
}

Tensors as_written(const Step& step, const Call& call) { return op_named(step.name).apply(call); }

Tensor tensor_of(const Input& leaf, Device device) {
  return from_vector(leaf.elements, leaf.shape, {leaf.dtype, device, leaf.trainable});
}

AutocastOptions autocast_options(const Step& scope) {
  const Call call(scope, {});
  return {.dtype = call.dtype(0), .enabled = call.has(0), .cache = call.flag(1)};
}

Outcome run(const Program& program, Device device, const Evaluate& evaluate) {
  Tensors values(program.value_count);
  for (const Input& leaf : program.leaves) values[leaf.value.id] = made_as_asked(leaf, device);
  const Staging staging(device, program.staging.value_or(0));
  for (const Input& leaf : program.leaves) {
    if (program.staging) send_away(values[leaf.value.id], (program.seed + leaf.value.id) % 5 == 0);
  }
  manual_seed(program.seed);
  const Executor executor{evaluate, program.copies_on_write};
  executor.execute(program.steps, values);

  Outcome outcome{{}, Tensors(values.size())};
  for (const Tensor& value : values) outcome.values.push_back(copy_on_cpu(value));
  Tensors outputs;
  Tensors weights;
  for (const Output& output : program.outputs) {
    if (!values[output.value.id].requires_grad()) continue;
    outputs.push_back(values[output.value.id]);
    weights.push_back(values[output.weights.id]);
  }
  Tensors trainable;
  std::vector<Value> trainable_names;
  for (const Input& leaf : program.leaves) {
    if (!values[leaf.value.id].requires_grad()) continue;
    trainable.push_back(values[leaf.value.id]);
    trainable_names.push_back(leaf.value);
  }
  values.clear();  // Backward writes over what only the tape holds.

  const ScopedValue distance(prefetch_nodes, program.prefetch);
  const Tensors gradients = differentiate(program.pass, outputs, weights, trainable);
  for (std::size_t i = 0; i < trainable.size(); ++i) {
    outcome.gradients[trainable_names[i].id] = copy_on_cpu(gradients[i]);
    outcome.values[trainable_names[i].id] =
        copy_on_cpu(trainable[i]);  // A replay must not write to it again.
  }
  return outcome;
}

std::optional<Outcome> run_unless_a_write_is_refused(const Program& program, Device device,
                                                     const Evaluate& evaluate) try {
  return run(program, device, evaluate);
} catch (const Error& error) {
  if (!has_writes(program.steps) ||
      std::string_view(error.what()).find("written in place") == std::string_view::npos)
    throw;
  return std::nullopt;
}

}  // namespace halftape::programs
