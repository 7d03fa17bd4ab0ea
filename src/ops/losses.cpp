#include "ops/losses.h"

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {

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

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  // Broadcasting [n, 1] against [n] would give a plausible number and a wrong model.
  check(input.shape() == target.shape(), "mse_loss: expected equal shapes, got ", input.shape(), " and ",
        target.shape());
  const DType dtype = compute_dtype(floating(promote_types(input.dtype(), target.dtype())));
  const Tensor difference = input.to(dtype) - target;
  const Tensor squares = difference * difference;
  return reduction == Reduction::none ? squares : reduction == Reduction::sum ? sum(squares) : mean(squares);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& targets, const CrossEntropyOptions& options) {
  require_floating("cross_entropy", logits.dtype());
  Op op("cross_entropy", {logits, targets});
  op.depends_on(options.ignore_index, options.reduction);
  const Array labels = flat_targets("cross_entropy", logits, targets);
  const Array scores = arrays::contiguous(array_of(logits));
  const Array divisor =
      loss_divisor(labels, options.ignore_index, options.reduction, compute_dtype(logits.dtype()));
  // The softmax is not kept: backward works it out again from the logits, in their own storage if it can.
  for (const Array& array : {scores, labels, divisor}) op.save(array);

  const auto spec_for = [ignore_index = options.ignore_index](const Array& values, const Array& ids) {
    return CrossEntropySpec{.logits = values.buffer(),
                            .targets = ids.buffer(),
                            .rows = ids.numel(),
                            .classes = values.size(-1),
                            .row_stride = values.size(-1),
                            .ignore_index = ignore_index};
  };
  const Array losses = Array::empty(targets.shape(), divisor.dtype(), logits.device());
  CrossEntropySpec forward = spec_for(scores, labels);
  forward.losses = losses.buffer();
  run(logits.device(), forward);

  const bool per_row = options.reduction == Reduction::none;
  return op.finish(per_row ? losses : reduce_losses(losses, divisor), [spec_for, per_row](Backward& pass) {
    Array values = pass.saved(0);
    const Array ids = pass.saved(1);
    const Array weights = arrays::map(fn::Div{}, pass.grad().dtype(), {pass.grad(), pass.saved(2)});
    Array gradient = arrays::reuse_or_empty(values, values.dtype());
    CrossEntropySpec spec = spec_for(values, ids);
    spec.gradient = gradient.buffer();
    spec.row_weights = weights.buffer();
    spec.row_weight_stride = per_row ? 1 : 0;
    run(gradient.device(), spec);
    values = {};
    pass.give(0, std::move(gradient));
  });
}

}  // namespace halftape
