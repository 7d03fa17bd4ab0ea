#include <halftape/ops.h>
#include <halftape/saving.h>

#include <utility>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

/// What a unary op saves for its gradient functor. With `output_or_recipe`, if the input can be recomputed
/// then so is the output. That way a norm followed by a ReLU keeps only the norm's input.
enum class Keep { input, output, output_or_recipe };

/// Computes `forward(x, settings...)`. Backward computes `gradient(grad, saved, settings...)`.
template <class... Settings>
Tensor unary(std::string_view name, const Tensor& x, DType dtype, fn::Functor forward, Keep keep,
             fn::Functor gradient, Settings... settings) {
  Op op(name, {x});
  if constexpr (sizeof...(settings) > 0) op.depends_on(settings...);
  if (keep == Keep::input) op.save(array_of(x));
  Array y = arrays::map(forward, dtype, {array_of(x), settings...});
  if (keep == Keep::output_or_recipe) extend_recipe_by_map(y, array_of(x), forward);
  if (keep != Keep::input) op.save(y);
  if (keep == Keep::input && save_policy().recompute_activations)
    op.offer_recipe(y, [=](const auto& saved) {
      return arrays::map(forward, dtype, {saved[0], settings...});
    });
  return op.finish(std::move(y), [gradient, settings...](Backward& pass) {
    Array grad_x = arrays::reuse_or_empty(pass.grad(), pass.input(0).dtype);
    arrays::map_into(grad_x, gradient, {std::exchange(pass.grad(), {}), pass.saved(0), settings...});
    pass.give(0, std::move(grad_x));
  });
}

/// The result's type for an op that autocast runs in FP32.
DType raised_type(const Tensor& x) { return fp32_under_autocast(floating(x.dtype()), x.device()); }

}  // namespace

Tensor neg(const Tensor& x) {
  check(x.dtype() != DType::boolean, "neg: expected numbers, got booleans; use !x");
  return mul(x, -1);
}

Tensor abs(const Tensor& x) { return unary("abs", x, x.dtype(), fn::Abs{}, Keep::input, fn::AbsGrad{}); }

Tensor sign(const Tensor& x) {
  Op op("sign", {x});
  return op.finish(arrays::map(fn::Sign{}, x.dtype(), {array_of(x)}), [](Backward& pass) {
    const TensorMeta& input = pass.input(0);
    pass.give(0, arrays::full(input.shape, 0, input.dtype, input.device, pass.category(0)));
  });
}

Tensor exp(const Tensor& x) { return unary("exp", x, raised_type(x), fn::Exp{}, Keep::output, fn::Mul{}); }

Tensor log(const Tensor& x) { return unary("log", x, raised_type(x), fn::Log{}, Keep::input, fn::Div{}); }

Tensor log1p(const Tensor& x) {
  return unary("log1p", x, raised_type(x), fn::Log1p{}, Keep::input, fn::Log1pGrad{});
}

Tensor expm1(const Tensor& x) {
  return unary("expm1", x, raised_type(x), fn::Expm1{}, Keep::output, fn::Expm1Grad{});
}

Tensor sin(const Tensor& x) {
  return unary("sin", x, floating(x.dtype()), fn::Sin{}, Keep::input, fn::SinGrad{});
}

Tensor cos(const Tensor& x) {
  return unary("cos", x, floating(x.dtype()), fn::Cos{}, Keep::input, fn::CosGrad{});
}

Tensor erf(const Tensor& x) {
  return unary("erf", x, floating(x.dtype()), fn::Erf{}, Keep::input, fn::ErfGrad{});
}

Tensor isfinite(const Tensor& x) {
  Op op("isfinite", {x});
  return op.add_output(arrays::map(fn::IsFinite{}, DType::boolean, {array_of(x)}));
}

Tensor rsqrt(const Tensor& x) {
  return unary("rsqrt", x, raised_type(x), fn::Rsqrt{}, Keep::output, fn::RsqrtGrad{});
}

Tensor sqrt(const Tensor& x) {
  return unary("sqrt", x, floating(x.dtype()), fn::Sqrt{}, Keep::output, fn::SqrtGrad{});
}
Tensor tanh(const Tensor& x) {
  return unary("tanh", x, floating(x.dtype()), fn::Tanh{}, Keep::output, fn::TanhGrad{});
}

Tensor sigmoid(const Tensor& x) {
  return unary("sigmoid", x, floating(x.dtype()), fn::Sigmoid{}, Keep::output, fn::SigmoidGrad{});
}

Tensor relu(const Tensor& x) {
  return unary("relu", x, x.dtype(), fn::Relu{}, Keep::output_or_recipe, fn::ReluGrad{});
}
Tensor silu(const Tensor& x) {
  return unary("silu", x, floating(x.dtype()), fn::Silu{}, Keep::input, fn::SiluGrad{});
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  // The next op often keeps the output too, and then that costs nothing.
  return unary("leaky_relu", x, floating(x.dtype()), fn::LeakyRelu{},
               negative_slope < 0 ? Keep::input : Keep::output, fn::LeakyReluGrad{}, Scalar(negative_slope));
}

Tensor softplus(const Tensor& x, const SoftplusOptions& options) {
  check(options.beta != 0, "softplus: expected a beta other than 0");
  return unary("softplus", x, raised_type(x), fn::Softplus{}, Keep::input, fn::SoftplusGrad{},
               Scalar(options.beta), Scalar(options.threshold));
}

Tensor gelu(const Tensor& x, GeluApproximation approximation) {
  if (approximation == GeluApproximation::tanh) {
    return unary("gelu_tanh", x, floating(x.dtype()), fn::GeluTanh{}, Keep::input, fn::GeluTanhGrad{});
  }
  return unary("gelu", x, floating(x.dtype()), fn::Gelu{}, Keep::input, fn::GeluGrad{});
}

}  // namespace halftape
