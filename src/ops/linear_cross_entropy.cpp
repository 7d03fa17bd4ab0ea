#include <halftape/checkpoint.h>
#include <halftape/ops.h>

#include <algorithm>
#include <bit>

#include "backend/alike.h"
#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/losses.h"
#include "ops/matmul.h"
#include "ops/op.h"
#include "ops/sliced_head.h"
#include "ops/tables.h"
#include "saving/checkpoint.h"

// The logits are a language model's largest tensor. Here they exist a chunk of rows at a time, and each chunk
// is turned into its share of the gradients at once, so nothing is computed twice. Backward then scales the
// gradients. The weight's is large, so the last chunk waits for backward, where its matmul scales the sum
// too. With accumulation that sum is a second copy of the weight's gradient, so a lone chunk that is smaller
// is kept in its place. A very large weight takes another way, in sliced_head.cpp.

namespace halftape {
namespace {

constexpr std::string_view name = "linear_cross_entropy";
constexpr std::int64_t logits_per_chunk = std::int64_t{1} << 26;
/// A smaller weight's gradient is not worth keeping a chunk for.
constexpr std::int64_t least_large_weight = 1 << 19;

/// Tensor cores want each size of a product to be a multiple of 16 bytes, and a vocabulary seldom is. Where
/// the weight has to be cast anyway, the cast gets rows of zeros, whose logits and gradients stay 0.
std::int64_t padded_classes(const Tensor& weight, DType dtype) {
  const std::int64_t classes = weight.size(0);
  const std::int64_t padded = round_up(classes, logit_alignment);
  const bool pads = weight.device().is_cuda() && weight.dtype() != dtype && Array::is_slack(classes, padded);
  return pads ? padded : classes;
}

Array padded_operand(Op& op, const Tensor& parameter, DType dtype, std::int64_t rows) {
  if (!parameter.defined()) return {};
  if (rows == parameter.size(0))
    return parameter.dim() == 2 ? weight_operand(op, parameter, dtype) : op.operand(parameter, dtype);
  op.note_cast(parameter, dtype);
  Shape shape = parameter.shape();
  shape[0] = rows;
  Array padded = Array::empty(shape, dtype, parameter.device(), MemoryCategory::weights);
  arrays::copy(padded.sliced(0, 0, parameter.size(0)), array_of(parameter));
  arrays::fill(padded.sliced(0, parameter.size(0), rows), 0);
  return padded;
}

std::int64_t default_chunk_rows(std::int64_t classes) {
  const std::int64_t rows = std::max<std::int64_t>(logits_per_chunk / std::max<std::int64_t>(classes, 1), 1);
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(rows)));
}

/// Each row has an upstream gradient of its own, so here the chunks are recomputed in backward instead.
Tensor per_row_losses(const Tensor& x, const Tensor& weight, const Tensor& targets,
                      const LinearCrossEntropyOptions& options, std::int64_t chunk_rows) {
  const CrossEntropyOptions per_row{.ignore_index = options.ignore_index,
                                    .reduction = Reduction::none,
                                    .label_smoothing = options.label_smoothing};
  const auto losses_of = [per_row](const Tensor& rows, const Tensor& matrix, const Tensor& bias,
                                   const Tensor& labels) {
    return cross_entropy(linear(rows, matrix, bias), labels, per_row);
  };
  const Tensor rows = reshape(x, {targets.numel(), x.size(-1)});
  const Tensor labels = reshape(targets, {targets.numel()});
  Tensors chunks;
  for (std::int64_t first = 0; first < targets.numel() || chunks.empty(); first += chunk_rows) {
    chunks.push_back(checkpoint(losses_of, slice(rows, 0, first, first + chunk_rows), weight, options.bias,
                                slice(labels, 0, first, first + chunk_rows)));
  }
  return reshape(cat(chunks), targets.shape());
}

/// How many classes of the weight's gradient one product makes. Fewer than all only where a lone chunk could
/// stand in for it. The shapes alone decide, so whether it does changes no bit.
std::int64_t classes_per_product(const Shape& weight, std::int64_t count, std::int64_t chunk_rows,
                                 DType dtype) {
  constexpr std::int64_t slices = 8;
  const std::int64_t all = round_up(weight[0], logit_alignment);
  const std::int64_t slice = round_up(ceil_div(all, slices), logit_alignment);
  const bool smaller =
      count * (all + weight[1]) * size_of(dtype) < weight.numel() * size_of(compute_dtype(dtype));
  return count == chunk_rows && weight.numel() >= least_large_weight && smaller ? slice : all;
}

enum Saved { x_gradient, weight_gradient, bias_gradient, saved_divisor, saved_grad_logits, saved_rows };

/// The summed loss's gradients times the headroom. Each is undefined if its input needs none.
struct Gradients {
  Array x = {};
  Array weight = {};
  Array bias = {};
  std::int64_t slice = 0;

  bool any() const { return x.defined() || weight.defined() || bias.defined(); }

  void add_chunk(const Array& grad_logits, const Array& rows, const Array& matrix, std::int64_t first,
                 bool adds_weight) const {
    const auto adding_to = [&](const Array& sum) {
      return arrays::GemmOptions{.addend = first > 0 ? sum : Array()};
    };
    if (x.defined()) arrays::gemm(as_rows(x).sliced(0, first, first + rows.size(0)), grad_logits, matrix);
    for (std::int64_t begin = 0; adds_weight && weight.defined() && begin < weight.size(0); begin += slice) {
      const std::int64_t end = std::min(begin + slice, weight.size(0));
      const Array part = weight.sliced(0, begin, end);
      arrays::gemm(part, grad_logits.sliced(1, begin, end).transposed(), rows, adding_to(part));
    }
    if (bias.defined()) {
      const Array ones =
          arrays::full({1, rows.size(0)}, 1, rows.dtype(), rows.device(), MemoryCategory::workspace);
      arrays::gemm(as_rows(bias), ones, grad_logits, adding_to(as_rows(bias)));
    }
  }
};

/// A slice at a time, so that adding to the gradient of an earlier pass takes little room.
void add_weight_gradient(Backward& pass, const Array& factor, std::int64_t slice) {
  const Array grad_logits = pass.saved(saved_grad_logits);
  const Array rows = pass.saved(saved_rows);
  pass.add_into(1, factor.dtype(), [&](const Array& total) {
    const Array room =
        Array::empty({slice, rows.size(1)}, total.dtype(), total.device(), MemoryCategory::workspace);
    for (std::int64_t begin = 0; begin < total.size(0); begin += slice) {
      const std::int64_t end = std::min(begin + slice, grad_logits.size(1));
      const Array product = room.sliced(0, 0, end - begin);
      arrays::gemm(product, grad_logits.sliced(1, begin, end).transposed(), rows);
      arrays::map_into(product, fn::Mul{}, {product, factor});
      const Array sum = total.sliced(0, begin, std::min(end, total.size(0)));
      arrays::map_into(sum, fn::Add{}, {sum, product.sliced(0, 0, sum.size(0))});
    }
  });
}

/// Adds the last chunk's share to the others', and scales the sum in the same matmul.
void finish_weight_gradient(Backward& pass, const Array& factor) {
  Array others = pass.saved(weight_gradient);
  Array gradient = arrays::reuse_or_empty(others, others.dtype(), pass.category(1));
  arrays::gemm(gradient, pass.saved(saved_grad_logits).transposed(), pass.saved(saved_rows),
               {.addend = std::exchange(others, {}), .factor = factor});
  gradient = gradient.sliced(0, 0, pass.input(1).shape[0]);
  pass.give(1, std::move(gradient));
}

void scale_gradients(Backward& pass, float lifted_by, std::int64_t slice, bool kept_last_chunk) {
  const DType dtype = pass.grad().dtype();
  const Array divisor = arrays::map(fn::Mul{}, dtype, {pass.saved(saved_divisor), lifted_by});
  const Array factor = arrays::map(fn::Div{}, dtype, {pass.grad(), divisor});
  if (kept_last_chunk && pass.needs(weight_gradient)) finish_weight_gradient(pass, factor);
  for (const Saved input : {x_gradient, weight_gradient, bias_gradient}) {
    if (!pass.needs(input) || (input == weight_gradient && kept_last_chunk)) continue;
    Array unscaled = pass.saved(input);
    if (!unscaled.defined()) {
      add_weight_gradient(pass, factor, slice);
      continue;
    }
    Array gradient = arrays::reuse_or_empty(unscaled, pass.input(input).dtype, pass.category(input));
    arrays::map_into(gradient, fn::Mul{}, {std::exchange(unscaled, {}), factor});
    pass.give(input, std::move(gradient));
  }
}

}  // namespace

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                            const LinearCrossEntropyOptions& options) {
  const Tensor& bias = options.bias;
  check_linear_shapes(name, x, weight, bias);
  const std::int64_t classes = weight.size(0);
  std::int64_t chunk_rows = options.chunk_rows.value_or(default_chunk_rows(classes));
  check(chunk_rows > 0, name, ": expected a positive chunk_rows, got ", chunk_rows);
  refuse_batchmean(name, options.reduction);
  check_smoothing(name, options.label_smoothing);
  const bool smooths = options.label_smoothing != 0;
  check(!smooths || !options.slice_classes, name,
        ": label_smoothing needs all the classes at once, so leave slice_classes out");
  if (const auto slice = options.slice_classes ? options.slice_classes : slice_rows(weight);
      slice && !smooths) {
    check(*slice > 0, name, ": expected a positive slice_classes, got ", *slice);
    if (classes > 0) return sliced_head_loss(x, weight, targets, options, std::min(*slice, classes));
  }
  const Array labels = flat_targets(name, x, targets);
  const std::int64_t count = labels.numel();
  chunk_rows = std::min(chunk_rows, std::max<std::int64_t>(count, 1));
  if (options.reduction == Reduction::none) return per_row_losses(x, weight, targets, options, chunk_rows);

  Op op(name, {x, weight, bias, targets});
  op.depends_on(options.ignore_index, options.reduction, chunk_rows, options.label_smoothing);
  const Device device = x.device();
  const DType dtype = linear_dtype(name, x, weight, bias);
  const DType wide = compute_dtype(dtype);
  const Array rows = as_rows(op.operand(x, dtype));
  const std::int64_t padded = padded_classes(weight, dtype);
  Gradients gradients{.slice = classes_per_product(weight.shape(), count, chunk_rows, dtype)};
  // A replay could not tell whether the weight had a gradient at the forward.
  const bool keeps_chunk = gradients.slice < classes && op.needs_grad(1) && weight.grad().defined() &&
                           weight.dtype() == wide && !in_checkpoint();
  const bool keeps_last_chunk =
      count > chunk_rows && op.needs_grad(1) && weight.numel() >= least_large_weight;
  Array matrix;
  arrays::GemmOptions with_bias;
  const auto cast_parameters = [&] {
    matrix = padded_operand(op, weight, dtype, padded);
    with_bias.bias = padded_operand(op, bias, dtype, padded);
  };
  // Stored budgets were measured with the casts first. But a kept chunk above them would pin their gap.
  if (!keeps_chunk) cast_parameters();
  if (op.needs_grad(0)) gradients.x = Array::empty(x.shape(), wide, device);
  if (op.needs_grad(1) && !keeps_chunk)
    gradients.weight = Array::empty({padded, weight.size(1)}, wide, device, MemoryCategory::gradients);
  if (op.needs_grad(2)) gradients.bias = Array::empty({padded}, wide, device, MemoryCategory::gradients);
  const Array losses = Array::empty({count}, wide, device);
  const Array chunk =
      Array::empty({chunk_rows, round_up(classes, logit_alignment)}, dtype, device,
                   keeps_chunk || keeps_last_chunk ? MemoryCategory::activations : MemoryCategory::workspace);
  if (chunk_rows > 1) Observer::tell(&Observer::on_adjustable, "linear_cross_entropy's chunk_rows");
  if (keeps_chunk) cast_parameters();

  // No rows still make one chunk, which zeroes the weights' gradients.
  for_each_alike(ceil_div(std::max<std::int64_t>(count, 1), chunk_rows), [&](std::int64_t index) {
    const std::int64_t first = index * chunk_rows;
    const std::int64_t last = std::min(first + chunk_rows, count);
    const Array logits = chunk.sliced(0, 0, last - first).sliced(1, 0, padded);
    arrays::gemm(logits, rows.sliced(0, first, last), matrix.transposed(), with_bias);
    run(device, CrossEntropySpec{{.logits = logits.buffer(),
                                  .targets = labels.buffer() + first,
                                  .losses = losses.buffer() + first,
                                  .gradient = gradients.any() || keeps_chunk ? logits.buffer() : Buffer(),
                                  .factor = headroom(dtype),
                                  .rows = last - first,
                                  .classes = classes,
                                  .row_stride = chunk.size(1),
                                  .ignore_index = options.ignore_index},
                                 options.label_smoothing});
    gradients.add_chunk(logits, rows.sliced(0, first, last), matrix, first,
                        !keeps_last_chunk || last < count);
  });

  const Array divisor = loss_divisor(labels, options.ignore_index, options.reduction, wide);
  const auto unpadded = [&](const Array& sum) { return sum.defined() ? sum.sliced(0, 0, classes) : sum; };
  const Array weight_sum = keeps_last_chunk ? gradients.weight : unpadded(gradients.weight);
  for (const Array& array : {gradients.x, weight_sum, unpadded(gradients.bias), divisor}) op.save(array);
  if (keeps_chunk || keeps_last_chunk) {
    const std::int64_t first = (count - 1) / chunk_rows * chunk_rows;
    op.save(chunk.sliced(0, 0, count - first).sliced(1, 0, padded));
    op.save(rows.sliced(0, first, count));
  }
  return op.finish(reduce_losses(losses, divisor),
                   [dtype, slice = gradients.slice, keeps_last_chunk](Backward& pass) {
                     scale_gradients(pass, headroom(dtype), slice, keeps_last_chunk);
                   });
}

}  // namespace halftape
