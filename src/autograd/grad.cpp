#include <halftape/autograd.h>

#include <utility>

#include "autograd/engine.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "core/state.h"

// The public ways into a backward pass.

namespace halftape {
namespace {

void refuse_double_backward(std::string_view op, bool create_graph) {
  check(!create_graph, op, ": double backward is not supported, so create_graph must be false");
}

Array seed_for(std::string_view op, const Tensor& output, const Tensor& seed) {
  check(output.requires_grad(), op,
        ": this tensor is not on the tape: nothing that it came from requires a gradient, it was made under "
        "NoGrad, or it came from a gradient (double backward is not supported)");
  if (!seed.defined()) {
    check(output.numel() == 1, op, ": an output of shape ", output.shape(), " needs a seed gradient");
    return arrays::full(output.shape(), 1, output.dtype(), output.device());
  }
  check(seed.shape() == output.shape() && seed.device() == output.device(), op, ": expected a seed of shape ",
        output.shape(), " on ", output.device(), ", got ", seed.shape(), " on ", seed.device());
  return arrays::cast(array_of(seed), output.dtype());
}

}  // namespace

bool is_grad_enabled() { return execution_state().grad_enabled; }

GradMode::GradMode(bool enabled) : previous_(std::exchange(execution_state().grad_enabled, enabled)) {}
GradMode::~GradMode() { execution_state().grad_enabled = previous_; }

void Tensor::backward(BackwardOptions options) const { backward(Tensor(), options); }

void Tensor::backward(const Tensor& seed, BackwardOptions options) const {
  refuse_double_backward("backward", options.create_graph);
  std::vector<Array> seeds;
  seeds.push_back(seed_for("backward", *this, seed));
  const Tensors outputs{*this};
  Engine(outputs, std::nullopt, options.retain_graph).run(outputs, std::move(seeds));
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options) {
  refuse_double_backward("grad", options.create_graph);
  const Tensors& given = options.grad_outputs;
  check(given.empty() || given.size() == outputs.size(), "grad: expected ", outputs.size(),
        " grad_outputs, got ", given.size());
  std::vector<Array> seeds;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    seeds.push_back(seed_for("grad", outputs[i], given.empty() ? Tensor() : given[i]));
  }
  std::vector<Edge> targets;
  for (const Tensor& input : inputs) {
    check(input.requires_grad(), "grad: input ", targets.size(), " does not require a gradient");
    targets.push_back(input.impl().edge);
  }

  Tensors results;
  for (Array& result :
       Engine(outputs, std::move(targets), options.retain_graph).run(outputs, std::move(seeds))) {
    check(result.defined() || options.allow_unused, "grad: no output depends on input ", results.size(),
          "; pass {.allow_unused = true} if that is expected");
    // It may be a broadcast view, or shared with another result or a seed.
    if (result.defined() && !result.try_reuse()) result = arrays::clone(result, result.dtype());
    results.push_back(make_tensor(std::move(result)));
  }
  return results;
}

}  // namespace halftape
