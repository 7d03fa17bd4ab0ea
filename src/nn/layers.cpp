#include <halftape/nn/layers.h>

#include "core/check.h"
#include "nn/init.h"
#include "ops/dropout.h"

namespace halftape::nn {
namespace {

std::optional<DType> matmul_dtype(const Tensor& x) {
  return x.dtype() == DType::f64 ? std::nullopt : autocast_dtype(x.device());
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, LinearOptions options) {
  const Shape shape{out_features, in_features};
  set_weight(register_parameter("weight", uniform_for(shape, shape)));
  if (options.bias) bias_ = register_parameter("bias", uniform_for({out_features}, shape));
}

Linear::Linear(Lazy, std::int64_t out_features, LinearOptions options) {
  set_weight(register_lazy_parameter("weight", {out_features, -1}));
  if (options.bias) bias_ = register_lazy_parameter("bias", {out_features});
}

Linear::Linear(const Tensor& weight, const Tensor& bias) {
  check(weight.dim() == 2, "Linear: expected a weight [out, in], got ", weight.shape());
  set_weight(register_parameter("weight", weight));
  if (bias.defined()) bias_ = register_parameter("bias", bias);
}

Linear::Linear(const Nf4Matrix& weight, const Tensor& bias) {
  register_parameter("weight", weight.bytes(), false);
  set_weight(weight);
  if (bias.defined()) bias_ = register_parameter("bias", bias);
}

Tensor Linear::forward(const Tensor& x) { return projection(x, bias_); }

Tensor Linear::add_to(const Tensor& residual, const Tensor& x) {
  if (typeid(*this) != typeid(Linear)) return residual + (*this)(x);  // It has a forward of its own.
  return call([this](const Tensor& sum, const Tensor& input) { return projection(input, bias_, sum); },
              residual, x);
}

Embedding::Embedding(std::int64_t count, std::int64_t width)
    : Embedding(blank_matrices != nullptr ? blank_matrix({count, width}) : randn({count, width})) {}

Embedding::Embedding(const Tensor& weight) : weight_(register_parameter("weight", weight)) {}

Tensor Embedding::forward(const Tensor& indices) { return embedding(indices, weight_); }

LayerNorm::LayerNorm(const Shape& normalized_shape, LayerNormModuleOptions options)
    : shape_(normalized_shape), eps_(options.eps) {
  if (!options.elementwise_affine) return;
  weight_ = register_parameter("weight", ones(shape_));
  if (options.bias) bias_ = register_parameter("bias", zeros(shape_));
}

Tensor LayerNorm::forward(const Tensor& x) { return layer_norm(x, shape_, weight_, bias_, {.eps = eps_}); }

Tensor LayerNorm::forward_for_matmul(const Tensor& x) const {
  const CallScope scope(*this);
  return layer_norm(x, shape_, weight_, bias_, {eps_, matmul_dtype(x)});
}

AddLayerNormResult LayerNorm::add_for_matmul(const Tensor& x, const Tensor& residual) const {
  const CallScope scope(*this);
  return add_layer_norm(x, residual, shape_, weight_, bias_, {eps_, matmul_dtype(x)});
}

RMSNorm::RMSNorm(const Shape& normalized_shape, RmsNormModuleOptions options)
    : shape_(normalized_shape), eps_(options.eps) {
  if (options.elementwise_affine) weight_ = register_parameter("weight", ones(shape_));
}

Tensor RMSNorm::forward(const Tensor& x) { return rms_norm(x, shape_, weight_, {.eps = eps_}); }

Tensor RMSNorm::forward_for_matmul(const Tensor& x) const {
  const CallScope scope(*this);
  return rms_norm(x, shape_, weight_, {eps_, matmul_dtype(x)});
}

AddLayerNormResult RMSNorm::add_for_matmul(const Tensor& x, const Tensor& residual) const {
  const CallScope scope(*this);
  return add_rms_norm(x, residual, shape_, weight_, {eps_, matmul_dtype(x)});
}

Dropout::Dropout(double p) : p_(checked_probability("Dropout", p)) {}

Tensor Dropout::forward(const Tensor& x) { return dropout(x, p_, is_training()); }

}  // namespace halftape::nn
