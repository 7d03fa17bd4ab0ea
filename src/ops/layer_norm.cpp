#include <halftape/ops.h>
#include <halftape/saving.h>

#include <algorithm>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

enum Input { x_input, residual_input, weight_input, bias_input };
enum Output { normalized_output, sum_output };

/// Layer norm takes each row's mean away, and RMS norm does not.
struct Norm {
  std::string_view name;
  bool centred;
  double eps;
  std::optional<DType> dtype;
};

Array contiguous_or_none(const Array& array) { return array.defined() ? arrays::contiguous(array) : Array(); }

void layer_norm_backward(Backward& pass, std::int64_t rows, std::int64_t width, bool centred) {
  const bool has_sum = pass.node().outputs.size() > sum_output;
  Array grad_of_sum = has_sum ? std::move(pass.grad(sum_output)) : Array();
  if (!pass.grad(normalized_output).defined()) {
    for (const Input input : {x_input, residual_input}) pass.give(input, grad_of_sum);
    return;
  }
  const Array grad = arrays::contiguous(pass.grad(normalized_output));
  const Array x = pass.saved(0);
  const Array weight = pass.saved(1);
  const Array statistics = pass.saved(2);

  // With no residual of its own, it still adds in what the stream's other readers have passed to x.
  if (!has_sum && pass.needs(x_input)) grad_of_sum = pass.take_pending(x_input);
  grad_of_sum = contiguous_or_none(grad_of_sum);
  std::array<Array, 4> grads;
  for (const Input input : {x_input, residual_input, weight_input, bias_input}) {
    if (!pass.needs(input)) continue;
    const TensorMeta& meta = pass.input(input);
    grads[input] = input < weight_input && grad_of_sum.defined()
                       ? arrays::reuse_or_empty(grad_of_sum, meta.dtype)
                       : Array::empty(meta.shape, meta.dtype, meta.device, pass.category(input));
  }
  const std::optional<DType> half = !has_sum && pass.needs(x_input) ? pass.rounds_to(x_input) : std::nullopt;
  Array rounded = half ? Array::empty(x.shape(), *half, x.device()) : Array();

  constexpr std::int64_t most_groups = 512;
  const std::int64_t rows_per_group = std::max<std::int64_t>(16, ceil_div(rows, most_groups));
  const std::int64_t groups = ceil_div(rows, rows_per_group);
  const Array partials =
      Array::empty({pass.needs(weight_input) || pass.needs(bias_input) ? groups : 0, 2, width},
                   statistics.dtype(), x.device(), MemoryCategory::workspace);
  LayerNormGradSpec spec{.x = x.buffer(),
                         .weight = weight.buffer(),
                         .statistics = statistics.buffer(),
                         .grad = grad.buffer(),
                         .grad_of_sum = grad_of_sum.buffer(),
                         .grad_x = grads[x_input].buffer(),
                         .grad_x_copy = (half ? rounded : grads[residual_input]).buffer(),
                         .grad_weight = grads[weight_input].buffer(),
                         .grad_bias = grads[bias_input].buffer(),
                         .partials = partials.buffer(),
                         .rows = rows,
                         .width = width,
                         .rows_per_group = rows_per_group,
                         .groups = groups,
                         .centred = centred};
  if (!spec.grad_x) std::swap(spec.grad_x, spec.grad_x_copy);
  if (x.numel() > 0) run(x.device(), spec);
  grad_of_sum = {};

  pass.give(x_input, std::move(grads[x_input]), std::move(rounded));
  for (const Input input : {residual_input, weight_input, bias_input}) {
    if (x.numel() == 0 && pass.needs(input)) arrays::fill(grads[input], 0);
    pass.give(input, std::move(grads[input]));
  }
}

/// `residual` is undefined, or has the shape of `x`.
AddLayerNormResult normalize(const Norm& norm, const Tensor& x, const Tensor& residual, const Shape& shape,
                             const Tensor& weight, const Tensor& bias) {
  const std::string_view name = norm.name;
  const int leading = x.dim() - shape.size();
  check(!shape.empty() && leading >= 0 && sub_shape(x.shape(), leading, x.dim()) == shape, name,
        ": expected an input that ends in ", shape, ", got ", x.shape());
  for (const Tensor& parameter : {weight, bias}) {
    if (!parameter.defined()) continue;
    check(parameter.shape() == shape, name, ": expected a weight", norm.centred ? " and bias" : "",
          " of shape ", shape, ", got ", parameter.shape());
  }
  check(norm.eps >= 0, name, ": expected an eps of 0 or more, got ", norm.eps);
  const DType sum_dtype = residual.defined() ? promote_types(x.dtype(), residual.dtype()) : x.dtype();
  const DType dtype = norm.dtype.value_or(fp32_under_autocast(sum_dtype, x.device()));
  require_floating(name, sum_dtype);
  require_floating(name, dtype);

  Op op(name, {x, residual, weight, bias});
  op.depends_on(shape, norm.eps);
  const std::int64_t rows = sub_shape(x.shape(), 0, leading).numel();
  const std::int64_t width = shape.numel();
  const Array in = arrays::contiguous(array_of(x));
  const Array branch = contiguous_or_none(array_or_none(residual));
  const Array scale = contiguous_or_none(array_or_none(weight));
  const Array shift = contiguous_or_none(array_or_none(bias));
  const Array sum = residual.defined() ? Array::empty(x.shape(), sum_dtype, x.device()) : in;
  const Array out = Array::empty(x.shape(), dtype, x.device());
  const Array statistics = Array::empty({rows, 2}, compute_dtype(sum_dtype), x.device());
  if (x.numel() > 0) {
    run(x.device(), LayerNormSpec{in.buffer(), branch.buffer(), sum.buffer(), scale.buffer(), shift.buffer(),
                                  out.buffer(), statistics.buffer(), rows, width, norm.eps, norm.centred});
  }
  op.save(sum);
  op.save(scale);
  op.save(statistics);
  if (save_policy().recompute_norms && x.numel() > 0) {
    op.save(shift);
    op.offer_recipe(out, [rows, width, dtype, norm](const std::vector<Array>& saved) {
      const Array& source = saved[0];
      Array again = Array::empty(source.shape(), dtype, source.device());
      run(source.device(), LayerNormSpec{.x = source.buffer(),
                                         .weight = saved[1].buffer(),
                                         .bias = saved[3].buffer(),
                                         .out = again.buffer(),
                                         .rows = rows,
                                         .width = width,
                                         .eps = norm.eps,
                                         .centred = norm.centred});
      return again;
    });
  }

  const Tensor normalized = op.finish(out, [rows, width, centred = norm.centred](Backward& pass) {
    layer_norm_backward(pass, rows, width, centred);
  });
  if (!residual.defined()) return {x, normalized};
  return {op.add_output(sum, op.needs_grad(x_input) || op.needs_grad(residual_input)), normalized};
}

AddLayerNormResult add_and_normalize(const Norm& norm, const Tensor& x, const Tensor& residual,
                                     const Shape& shape, const Tensor& weight, const Tensor& bias) {
  if (x.shape() != residual.shape()) return normalize(norm, x + residual, {}, shape, weight, bias);
  return normalize(norm, x, residual, shape, weight, bias);
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight, const Tensor& bias,
                  const LayerNormOptions& options) {
  const Norm norm{.name = "layer_norm", .centred = true, .eps = options.eps, .dtype = options.dtype};
  return normalize(norm, x, {}, normalized_shape, weight, bias).normalized;
}

AddLayerNormResult add_layer_norm(const Tensor& x, const Tensor& residual, const Shape& normalized_shape,
                                  const Tensor& weight, const Tensor& bias, const LayerNormOptions& options) {
  const Norm norm{.name = "add_layer_norm", .centred = true, .eps = options.eps, .dtype = options.dtype};
  return add_and_normalize(norm, x, residual, normalized_shape, weight, bias);
}

Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                const RmsNormOptions& options) {
  const Norm norm{.name = "rms_norm", .centred = false, .eps = options.eps, .dtype = options.dtype};
  return normalize(norm, x, {}, normalized_shape, weight, {}).normalized;
}

AddLayerNormResult add_rms_norm(const Tensor& x, const Tensor& residual, const Shape& normalized_shape,
                                const Tensor& weight, const RmsNormOptions& options) {
  const Norm norm{.name = "add_rms_norm", .centred = false, .eps = options.eps, .dtype = options.dtype};
  return add_and_normalize(norm, x, residual, normalized_shape, weight, {});
}

}  // namespace halftape
