#include <halftape/autocast.h>
#include <halftape/nn/adaptable.h>
#include <halftape/nn/lazy.h>
#include <halftape/ops.h>

#include "autograd/node.h"
#include "core/check.h"
#include "nn/module_state.h"

namespace halftape::nn {

void Adaptable::set_adapter(std::shared_ptr<Adapter> adapter) {
  std::erase_if(ModuleState::to_change(*this).children,
                [former = this->adapter()](const auto& child) { return child.second == former; });
  if (adapter) register_module("adapter", std::move(adapter))->train(is_training());
}

std::shared_ptr<Adapter> Adaptable::adapter() const {
  for (const auto& child : named_children()) {
    if (auto found = std::dynamic_pointer_cast<Adapter>(child.second)) return found;
  }
  return nullptr;
}

void Adaptable::quantize_nf4() {
  if (is_quantized()) return;
  check(!is_lazy(weight_), "quantize_nf4: the weight is still lazy; call materialize_lazy_params first");
  check(!weight_.requires_grad(),
        "quantize_nf4: a quantised weight cannot be trained; freeze it with set_requires_grad(false)");
  array_of(weight_).storage().require_own_pool("quantize_nf4", "quantise the layer first");
  const Nf4Matrix matrix(weight_);
  array_of(matrix.bytes()).storage().set_category(MemoryCategory::weights);
  for (auto& [name, parameter] : ModuleState::to_change(*this).parameters) {
    if (parameter.is_same(weight_)) parameter = matrix.bytes();
  }
  set_weight(matrix);
}

void Adaptable::set_weight(const Nf4Matrix& weight) {
  weight_ = weight.bytes();
  quantized_ = weight;
}

Tensor Adaptable::weight_for(const Tensor& x) const {
  if (!quantized_) return weight_;
  const DType own = is_floating(x.dtype()) ? x.dtype() : DType::f32;
  return quantized_->decode(own == DType::f64 ? own : autocast_dtype(x.device()).value_or(own));
}

Tensor Adaptable::projection(const Tensor& x, const Tensor& bias, const Tensor& residual) const {
  const Tensor y =
      residual.defined() ? add_linear(residual, x, weight_for(x), bias) : linear(x, weight_for(x), bias);
  const std::shared_ptr<Adapter> correct = adapter();
  return correct ? (*correct)(x, y) : y;
}

}  // namespace halftape::nn
