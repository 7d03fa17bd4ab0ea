#include "ops/matmul.h"

#include <halftape/ops.h>

#include "autograd/autocast.h"
#include "autograd/op.h"
#include "backend/arrays.h"
#include "core/check.h"
#include "ops/dtypes.h"

namespace halftape {
namespace {

Shape product_shape(const Array& a, const Array& b) {
  Shape shape = a.shape();
  shape.back() = b.size(-1);
  return shape;
}

/// Passes on the product a b. An FP32 input gets it unrounded, and a weight that has a gradient already gets
/// it added inside the matmul.
void give_product(Backward& pass, int input, const Array& a, const Array& b) {
  const TensorMeta& meta = pass.input(input);
  const DType dtype = meta.dtype == DType::f32 ? DType::f32 : a.dtype();
  if (const Array total = pass.accumulator(input, dtype); total.defined()) {
    return arrays::gemm(arrays::reshape(total, product_shape(a, b)), a, b, {.accumulate = true});
  }
  Array gradient = Array::empty(meta.shape, dtype, meta.device, pass.category(input));
  arrays::gemm(arrays::reshape(gradient, product_shape(a, b)), a, b);
  pass.give(input, std::move(gradient));
}

/// Of two matrices, or two equal batches of them.
Tensor product(const Tensor& a, const Tensor& b) {
  Op op("matmul", {a, b});
  const DType dtype = half_under_autocast("matmul", {a, b});
  const Array left = operand(a, dtype);
  const Array right = operand(b, dtype);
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
  Op op("linear", {x, weight, bias});
  const DType dtype = half_under_autocast("linear", {x, weight, bias});
  const Array rows = as_rows(operand(x, dtype));
  const Array matrix = operand(weight, dtype);
  op.save_if(op.needs_grad(1), rows);
  op.save_if(op.needs_grad(0), matrix);

  Shape shape = x.shape();
  shape.back() = weight.size(0);
  Array out = Array::empty(shape, dtype, x.device());
  arrays::gemm(as_rows(out), rows, matrix.transposed(),
               {.bias = bias.defined() ? operand(bias, dtype) : Array()});
  return op.finish(std::move(out), [](Backward& pass) {
    const Array grad = arrays::contiguous(as_rows(pass.grad()));
    // The weight's goes first: it frees the saved input before one as large is allocated.
    if (pass.needs(1)) give_product(pass, 1, grad.transposed(), pass.saved(0));
    if (pass.needs(2)) pass.give(2, grad);
    if (pass.needs(0)) give_product(pass, 0, grad, pass.saved(1));
  });
}

}  // namespace halftape
