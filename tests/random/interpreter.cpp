#include "random/interpreter.h"

#include <halftape/checkpoint.h>
#include <halftape/factories.h>
#include <halftape/ops.h>
#include <halftape/saving.h>

#include "random/catalog.h"

namespace halftape::programs {
namespace {

void execute(const std::vector<Step>& steps, Tensors& values, const Evaluate& evaluate);

void execute_checkpoint(const Step& scope, Tensors& values, const Evaluate& evaluate) {
  Tensors captured(values.size());
  for (const Value value : values_read(scope.body)) captured[value.id] = values[value.id];
  for (const Argument& passed : scope.arguments) captured[std::get<Value>(passed).id] = {};
  const auto body = [&scope, &evaluate, captured](const Tensors& passed) {
    Tensors inside = captured;
    for (std::size_t i = 0; i < passed.size(); ++i)
      inside[std::get<Value>(scope.arguments[i]).id] = passed[i];
    execute(scope.body, inside, evaluate);
    return inside;
  };
  const Tensors inside = checkpoint(body, Call(scope, values).tensors);
  for (const Value result : scope.results) values[result.id] = inside[result.id];
}

void execute(const std::vector<Step>& steps, Tensors& values, const Evaluate& evaluate) {
  for (const Step& step : steps) {
    if (step.name == "checkpoint") {
      execute_checkpoint(step, values, evaluate);
    } else if (step.name == "autocast") {
      const Autocast scope(autocast_options(step));
      execute(step.body, values, evaluate);
    } else if (step.name == "saving") {
      const Call policy(step, values);
      const SaveScope scope({policy.flag(0), policy.flag(1), policy.flag(2), policy.flag(3)});
      execute(step.body, values, evaluate);
    } else if (step.name == "no_grad") {
      const NoGrad scope;
      execute(step.body, values, evaluate);
      // An op with nothing to do returns its input, and whether it has anything to do depends on the types.
      for (const Value result : step.results) values[result.id] = values[result.id].detach();
    } else {
      const Tensors results = evaluate(step, Call(step, values));
      for (std::size_t i = 0; i < results.size(); ++i) values[step.results[i].id] = results[i];
    }
  }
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
  Tensors trainable;
  for (const Input& leaf : program.leaves) {
    values[leaf.value.id] = tensor_of(leaf, device);
    if (leaf.trainable) trainable.push_back(values[leaf.value.id]);
  }
  manual_seed(program.seed);
  execute(program.steps, values, evaluate);

  Outcome outcome{{}, Tensors(values.size())};
  for (const Tensor& value : values) outcome.values.push_back(copy_on_cpu(value));
  Tensors outputs;
  Tensors weights;
  for (const Output& output : program.outputs) {
    if (!values[output.value.id].requires_grad()) continue;
    outputs.push_back(values[output.value.id]);
    weights.push_back(values[output.weights.id]);
  }
  values.clear();  // Backward writes over what only the tape holds.

  const Tensors gradients = differentiate(program.pass, outputs, weights, trainable);
  auto next = gradients.begin();
  for (const Input& leaf : program.leaves) {
    if (leaf.trainable) outcome.gradients[leaf.value.id] = copy_on_cpu(*next++);
  }
  return outcome;
}

}  // namespace halftape::programs
