#include <halftape/ops.h>
#include <halftape/saving.h>

#include <utility>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

/// What a unary op keeps. Its gradient functor takes the incoming gradient and that.
enum class Keep { input, output };

Tensor unary(std::string_view name, const Tensor& x, DType dtype, fn::Functor forward, Keep keep,
             fn::Functor gradient) {
  Op op(name, {x});
  if (keep == Keep::input) op.save(array_of(x));
  Array y = arrays::map(forward, dtype, {array_of(x)});
  if (keep == Keep::output) op.save(y);
  if (keep == Keep::input && save_policy().recompute_activations)
    op.offer_recipe(y,
                    [forward, dtype](const auto& saved) { return arrays::map(forward, dtype, {saved[0]}); });
  return op.finish(std::move(y), [gradient](Backward& pass) {
    Array grad_x = arrays::reuse_or_empty(pass.grad(), pass.input(0).dtype);
    arrays::map_into(grad_x, gradient, {std::exchange(pass.grad(), {}), pass.saved(0)});
    pass.give(0, std::move(grad_x));
  });
}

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

Tensor exp(const Tensor& x) {
  return unary("exp", x, fp32_under_autocast(floating(x.dtype()), x.device()), fn::Exp{}, Keep::output,
               fn::Mul{});
}

Tensor log(const Tensor& x) {
  return unary("log", x, fp32_under_autocast(floating(x.dtype()), x.device()), fn::Log{}, Keep::input,
               fn::Div{});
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

Tensor relu(const Tensor& x) { return unary("relu", x, x.dtype(), fn::Relu{}, Keep::output, fn::ReluGrad{}); }
Tensor silu(const Tensor& x) {
  return unary("silu", x, floating(x.dtype()), fn::Silu{}, Keep::input, fn::SiluGrad{});
}

Tensor gelu(const Tensor& x, GeluApproximation approximation) {
  if (approximation == GeluApproximation::tanh) {
    return unary("gelu_tanh", x, floating(x.dtype()), fn::GeluTanh{}, Keep::input, fn::GeluTanhGrad{});
  }
  return unary("gelu", x, floating(x.dtype()), fn::Gelu{}, Keep::input, fn::GeluGrad{});
}

}  // namespace halftape
