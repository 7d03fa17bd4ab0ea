#include "ops/matmul.h"

#include <halftape/ops.h>

#include "backend/arrays.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

Shape product_shape(const Array& a, const Array& b) {
  Shape shape = a.shape();
  shape.back() = b.size(-1);
  return shape;
}

Shape linear_shape(const Tensor& x, const Tensor& weight) {
  Shape shape = x.shape();
  shape.back() = weight.size(0);
  return shape;
}

/// An FP32 input gets its gradient unrounded.
DType gradient_dtype(const Backward& pass, int input, const Array& factor) {
  return pass.input(input).dtype == DType::f32 ? DType::f32 : factor.dtype();
}

enum LinearInput { linear_x, linear_weight, linear_bias, linear_residual };

void linear_backward(Backward& pass, DType dtype, double scale) {
  const Array grad = arrays::contiguous(as_rows(pass.take_grad_as(dtype)));
  pass.give(linear_residual, std::move(pass.grad()));
  // The weight's goes first: it frees the saved input before one as large is allocated. The bias's comes out
  // of the same matmul.
  Array grad_bias;
  if (pass.needs(linear_weight)) {
    const DType wide = gradient_dtype(pass, linear_weight, grad);
    if (pass.needs(linear_bias) && pass.input(linear_bias).dtype == wide)
      grad_bias = Array::empty({grad.size(1)}, wide, grad.device(), pass.category(linear_bias));
    give_product(pass, linear_weight, grad.transposed(), pass.saved(0), grad_bias, scale);
  }
  pass.give(linear_bias, grad_bias.defined() ? std::move(grad_bias) : Array(grad));
  if (pass.needs(linear_x)) give_product(pass, linear_x, grad, pass.saved(1), {}, scale);
}

/// `residual` is undefined, or has the result's shape and a type that a matmul in `dtype` can write.
Tensor linear_in(DType dtype, const Tensor& x, const Tensor& weight, const Tensor& bias,
                 const Tensor& residual, double scale = 1) {
  Op op("linear", {x, weight, bias, residual});
  if (scale != 1) op.depends_on(scale);
  const Array rows = as_rows(op.operand(x, dtype));
  const Array matrix = weight_operand(op, weight, dtype);
  op.save_if(op.needs_grad(linear_weight), rows);
  op.save_if(op.needs_grad(linear_x), matrix);

  Array out =
      Array::empty(linear_shape(x, weight), residual.defined() ? residual.dtype() : dtype, x.device());
  if (out.dtype() != dtype) op.rounds_gradient_to(dtype);
  arrays::gemm(as_rows(out), rows, matrix.transposed(),
               {.bias = bias.defined() ? op.operand(bias, out.dtype()) : Array(),
                .addend = residual.defined() ? as_rows(array_of(residual)) : Array(),
                .scale = scale});
  return op.finish(std::move(out), [dtype, scale](Backward& pass) { linear_backward(pass, dtype, scale); });
}

/// Of two matrices, or two equal batches of them.
Tensor product(const Tensor& a, const Tensor& b) {
  Op op("matmul", {a, b});
  const DType dtype = half_under_autocast("matmul", {a, b});
  const Array left = op.operand(a, dtype);
  const Array right = op.operand(b, dtype);
  op.save_if(op.needs_grad(1), left);
  op.save_if(op.needs_grad(0), right);
  Array out = Array::empty(product_shape(left, right), dtype, a.device());
  arrays::gemm(out, left, right);
  return op.finish(std::move(out), [](Backward& pass) {
    if (pass.needs(1)) give_product(pass, 1, pass.saved(0).transposed(), pass.grad());
    if (pass.needs(0)) give_product(pass, 0, pass.grad(), pass.saved(1).transposed());
  });
}

}  // namespace

void give_product(Backward& pass, int input, const Array& a, const Array& b, const Array& row_sums,
                  double scale) {
  const TensorMeta& meta = pass.input(input);
  const DType dtype = gradient_dtype(pass, input, a);
  const auto multiply = [&](const Array& out, const Array& so_far) {
    const Shape shape = product_shape(a, b);
    arrays::gemm(arrays::reshape(out, shape), a, b,
                 {.addend = so_far.defined() ? arrays::reshape(so_far, shape) : so_far,
                  .row_sums = row_sums,
                  .scale = scale});
  };
  // A gradient in shards takes its shares in pieces, which fit in the staging memory.
  if (const Array total = pass.accumulator(input, dtype); total.defined() && !total.is_in_shards())
    return multiply(total, total);
  // So the projections that read one input, and their adapters, need no passes to sum its gradient.
  Array so_far = meta.dtype == dtype ? pass.take_pending(input) : Array();
  Array gradient = so_far.defined() ? arrays::reuse_or_empty(so_far, dtype)
                                    : Array::empty(meta.shape, dtype, meta.device, pass.category(input));
  if (so_far.defined() && !so_far.is_contiguous()) arrays::copy(gradient, std::exchange(so_far, gradient));
  multiply(gradient, std::exchange(so_far, {}));
  pass.give(input, std::move(gradient));
}

Array as_rows(const Array& array) {
  return arrays::reshape(array, {sub_shape(array.shape(), 0, array.rank() - 1).numel(), array.size(-1)});
}

void check_linear_shapes(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  check(weight.dim() == 2 && x.dim() >= 1 && x.size(-1) == weight.size(1), op,
        ": expected x [..., in] and weight [out, in], got ", x.shape(), " and ", weight.shape());
  if (!bias.defined()) return;
  check(bias.shape() == Shape{weight.size(0)}, op, ": expected a bias [", weight.size(0), "], got ",
        bias.shape());
}

DType linear_dtype(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const auto deciding = [&](const Tensor& parameter) -> const Tensor& {
    const bool widens = parameter.defined() && x.dtype() == DType::f32 && is_half(parameter.dtype()) &&
                        (!parameter.requires_grad() || parameter.dtype() == DType::bf16) &&
                        array_of(parameter).storage().category() == MemoryCategory::weights;
    return widens ? x : parameter;
  };
  return half_under_autocast(op, {x, deciding(weight), deciding(bias)});
}

Array weight_operand(Op& op, const Tensor& weight, DType dtype) {
  return dtype == DType::f32 ? array_of(weight) : op.operand(weight, dtype);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  check(a.dim() >= 1 && b.dim() >= 1 && a.size(-1) == b.size(b.dim() == 1 ? -1 : -2),
        "matmul: expected [..., m, k] and [..., k, n], got ", a.shape(), " and ", b.shape());
  if (b.dim() == 1) return squeeze(matmul(a, unsqueeze(b, -1)), -1);
  if (a.dim() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  if (a.dim() == 2 && b.dim() == 2) return product(a, b);

  const Shape batch =
      broadcast_shapes("matmul", sub_shape(a.shape(), 0, a.dim() - 2), sub_shape(b.shape(), 0, b.dim() - 2));
  const Shape result = concat_shapes(batch, {a.size(-2), b.size(-1)});
  // One matrix on the right makes the whole batch a single product.
  if (b.dim() == 2) return reshape(product(reshape(a, {batch.numel() * a.size(-2), a.size(-1)}), b), result);
  const auto stacked = [&](const Tensor& x) {
    return reshape(expand(x, concat_shapes(batch, {x.size(-2), x.size(-1)})),
                   {batch.numel(), x.size(-2), x.size(-1)});
  };
  const Tensor left = stacked(a);
  return reshape(product(left, stacked(b)), result);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  check_linear_shapes("linear", x, weight, bias);
  return linear_in(linear_dtype("linear", x, weight, bias), x, weight, bias, {});
}

Tensor scaled_linear(const Tensor& x, const Tensor& weight, double scale) {
  check_linear_shapes("linear", x, weight, {});
  return linear_in(linear_dtype("linear", x, weight, {}), x, weight, {}, {}, scale);
}

Tensor add_linear(const Tensor& residual, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  check_linear_shapes("add_linear", x, weight, bias);
  const DType dtype = linear_dtype("add_linear", x, weight, bias);
  const bool fuses = residual.shape() == linear_shape(x, weight) &&
                     (residual.dtype() == dtype || residual.dtype() == compute_dtype(dtype));
  return fuses ? linear_in(dtype, x, weight, bias, residual) : residual + linear(x, weight, bias);
}

}  // namespace halftape
