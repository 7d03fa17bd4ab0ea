#include "ops/losses.h"

#include <halftape/autograd.h>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

Array class_weights_of(const Tensor& weight, const Tensor& logits) {
  if (!weight.defined()) return {};
  require_constant("cross_entropy", "weight", weight);
  check(weight.shape() == Shape{logits.size(-1)}, "cross_entropy: expected a weight for each of ",
        logits.size(-1), " classes, got ", weight.shape());
  return arrays::contiguous(array_of(weight), compute_dtype(logits.dtype()));
}

/// The sum of the targets' weights, or 1 if that is 0.
Array weighted_divisor(const Array& target_weights) {
  const Array total = arrays::sum_to(target_weights, {}, target_weights.dtype());
  return arrays::map(fn::Where{}, total.dtype(), {total, total, 1});
}

}  // namespace

void refuse_batchmean(std::string_view op, Reduction reduction) {
  check(reduction != Reduction::batchmean, op,
        ": expected a reduction of none, mean or sum; batchmean is for kl_div");
}

void require_constant(std::string_view op, std::string_view name, const Tensor& weight) {
  check(!weight.defined() || !weight.requires_grad() || !is_grad_enabled(), op, ": ", name,
        " gets no gradient, but requires one; use detach()");
}

void check_smoothing(std::string_view op, double label_smoothing) {
  check(label_smoothing >= 0 && label_smoothing <= 1, op, ": expected a label_smoothing from 0 to 1, got ",
        label_smoothing);
}

Array flat_targets(std::string_view op, const Tensor& rows, const Tensor& targets) {
  require_indices(op, targets.dtype());
  check(rows.dim() >= 1 && sub_shape(rows.shape(), 0, rows.dim() - 1) == targets.shape(), op,
        ": expected a target for each row along the last dimension of ", rows.shape(), ", got targets ",
        targets.shape());
  return arrays::reshape(arrays::contiguous(array_of(targets), DType::i64), {targets.numel()});
}

Array loss_divisor(const Array& targets, std::int64_t ignore_index, Reduction reduction, DType dtype) {
  if (reduction != Reduction::mean) return arrays::full({}, 1, dtype, targets.device());
  const Array counted = arrays::map(fn::NotEqual{}, DType::boolean, {targets, ignore_index});
  return arrays::map(fn::Maximum{}, dtype, {arrays::sum_to(counted, {}, DType::i64), 1});
}

Array reduce_losses(const Array& losses, const Array& divisor) {
  return arrays::map(fn::Div{}, losses.dtype(), {arrays::sum_to(losses, {}, losses.dtype()), divisor});
}

Tensor count_targets(const Tensor& targets, std::int64_t ignore_index) {
  return sum(targets != ignore_index);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options) {
  require_floating("cross_entropy", logits.dtype());
  refuse_batchmean("cross_entropy", options.reduction);
  check_smoothing("cross_entropy", options.label_smoothing);
  const Tensor weight = options.weight.value_or(Tensor());
  Op op("cross_entropy", {logits, targets, weight});
  op.depends_on(options.ignore_index, options.reduction, options.label_smoothing);
  const DType wide = compute_dtype(logits.dtype());
  const Array labels = flat_targets("cross_entropy", logits, targets);
  const Array scores = arrays::contiguous(array_of(logits));
  const Array class_weights = class_weights_of(weight, logits);
  // Only the kernel looks up the targets' weights, so the divisor of their mean comes after it.
  const bool weighs_mean = class_weights.defined() && options.reduction == Reduction::mean;
  Array divisor = weighs_mean ? Array() : loss_divisor(labels, options.ignore_index, options.reduction, wide);
  // The softmax is not kept: backward works it out again from the logits, in their own storage if it can.
  for (const Array& array : {scores, labels, class_weights}) op.save(array);
  if (!weighs_mean) op.save(divisor);

  const auto spec_for = [ignore_index = options.ignore_index, smoothing = options.label_smoothing](
                            const Array& values, const Array& ids, const Array& of_class) {
    return CrossEntropySpec{{.logits = values.buffer(),
                             .targets = ids.buffer(),
                             .rows = ids.numel(),
                             .classes = values.size(-1),
                             .row_stride = values.size(-1),
                             .ignore_index = ignore_index},
                            smoothing,
                            of_class.buffer()};
  };
  const Array losses = Array::empty(targets.shape(), wide, logits.device());
  const Array target_weights = weighs_mean ? Array::empty(targets.shape(), wide, logits.device()) : Array();
  CrossEntropySpec forward = spec_for(scores, labels, class_weights);
  forward.losses = losses.buffer();
  forward.target_weights = target_weights.buffer();
  run(logits.device(), forward);
  if (weighs_mean) {
    divisor = weighted_divisor(target_weights);
    op.save(divisor);
  }

  const bool per_row = options.reduction == Reduction::none;
  return op.finish(per_row ? losses : reduce_losses(losses, divisor), [spec_for, per_row](Backward& pass) {
    Array values = pass.saved(0);
    const Array ids = pass.saved(1);
    const Array of_class = pass.saved(2);
    const Array weights = arrays::map(fn::Div{}, pass.grad().dtype(), {pass.grad(), pass.saved(3)});
    Array gradient = arrays::reuse_or_empty(values, values.dtype());
    CrossEntropySpec spec = spec_for(values, ids, of_class);
    spec.gradient = gradient.buffer();
    spec.row_weights = weights.buffer();
    spec.row_weight_stride = per_row ? 1 : 0;
    run(gradient.device(), spec);
    values = {};
    pass.give(0, std::move(gradient));
  });
}

}  // namespace halftape
