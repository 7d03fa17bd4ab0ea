#include <cmath>
#include <cstring>
#include <utility>

#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"
#include "backend/primitives.h"
#include "core/bad_index.h"

namespace halftape::cpu {
namespace {

template <class T>
void softmax_row(const SoftmaxSpec& spec, std::int64_t row, T* scratch) {
  const ConstRow<T> in = view_row(spec.in, row, spec.width, scratch + spec.width);
  Row<T> out(scratch, spec.width);
  out = in;
  const auto [shift, total] = unnormalized_softmax(out);
  if (spec.log)
    out = in - shift - std::log(total);
  else
    out /= total;
  store_row(out, spec.out, row);
}

template <class T>
void softmax_backward_row(const SoftmaxGradSpec& spec, std::int64_t row, T* scratch) {
  const ConstRow<T> grad = view_row(spec.grad, row, spec.width, scratch + spec.width);
  Row<T> values(scratch, spec.width);
  load(spec.y + row * spec.width, spec.width, values.data());
  if (spec.log) {
    exponentiate(values, T(0));
    values = grad - values * static_cast<T>(accurate_sum(grad));
  } else {
    values *= grad - static_cast<T>(accurate_sum(grad * values));
  }
  store_row(values, spec.grad_x, row);
}

template <class T>
T row_factor(const CrossEntropySpec& spec, std::int64_t row) {
  return spec.factor * (spec.row_weights ? spec.row_weights.as<T>()[row * spec.row_weight_stride] : 1);
}

/// For smoothing or class weights: turns a row of logits into its gradient, and returns its loss.
template <class T, class Weights>
T weighted_loss(const CrossEntropySpec& spec, Row<T> values, const Weights& weights, std::int64_t target,
                T factor) {
  const T of_target = spec.share_of_target<T>(target);
  const T of_each = spec.share_of_each<T>();
  const T shift = math::softmax_shift(values.maxCoeff());
  T loss = of_target * (shift - values[target]);
  T all_shares = of_target;
  if (of_each != 0) {
    // A class with no weight may be masked by a logit of -inf, and must then add nothing.
    const auto gaps = shift - values;
    double spread = accurate_sum(weights * gaps);
    if (math::is_nan(spread)) spread = accurate_sum((weights != 0).select(weights * gaps, 0));
    loss += of_each * static_cast<T>(spread);
    all_shares += of_each * static_cast<T>(accurate_sum(weights));
  }
  exponentiate(values, shift);
  const auto total = static_cast<T>(accurate_sum(values));
  values = values * (all_shares / total) - weights * of_each;
  values[target] -= of_target;
  values *= factor;
  return loss + all_shares * std::log(total);
}

template <class T>
void cross_entropy_row(const CrossEntropySpec& spec, std::int64_t row, T* scratch) {
  const std::int64_t target = spec.targets.as<std::int64_t>()[row];
  Row<T> values(scratch, spec.classes);
  T loss = 0;
  if (target == spec.ignore_index) {
    values.setZero();
  } else if (!spec.is_one_hot()) {
    load(spec.logits + row * spec.row_stride, spec.classes, values.data());
    const auto loss_with = [&](const auto& weights) {
      return weighted_loss(spec, values, weights, target, row_factor<T>(spec, row));
    };
    loss = spec.class_weights ? loss_with(ConstRow<T>(spec.class_weights.as<T>(), spec.classes))
                              : loss_with(Row<T>::Ones(spec.classes));
  } else {
    load(spec.logits + row * spec.row_stride, spec.classes, values.data());
    const T target_logit = values[target];
    const auto [shift, total] = unnormalized_softmax(values);
    loss = shift - target_logit + std::log(total);
    const T weight = row_factor<T>(spec, row);
    const T at_target = (values[target] / total - 1) * weight;
    values *= weight / total;
    values[target] = at_target;
  }
  if (spec.losses) spec.losses.as<T>()[row] = loss;
  if (spec.target_weights)
    spec.target_weights.as<T>()[row] = target == spec.ignore_index ? 0 : spec.weight_of<T>(target);
  if (spec.gradient) store(values.data(), spec.classes, spec.gradient + row * spec.row_stride);
}

template <class T>
void slice_loss_row(const SliceLossSpec& spec, std::int64_t row, T* scratch) {
  const ClassSlice& slice = spec.slice;
  const Buffer logits = slice.logits + row * slice.row_stride;
  const std::int64_t target = slice.targets.as<std::int64_t>()[row];
  RunningSoftmax<T>& softmax = slice.softmaxes.as<RunningSoftmax<T>>()[row];
  Row<T> values(scratch, slice.classes);
  if (slice.first_class == 0) softmax = {};
  if (!slice.counts(target)) {
    spec.losses.as<T>()[row] = 0;
    if (spec.grad_x) store(values.setZero().data(), slice.classes, logits);
    return;
  }

  load(logits, slice.classes, values.data());
  const std::int64_t hot = slice.column_of(target);
  if (hot >= 0) softmax.target_logit = std::exchange(values[hot], -math::infinity<T>);
  const auto [shift, total] = unnormalized_softmax(values);
  const T kept = softmax.add(shift, total);
  if (slice.is_last()) spec.losses.as<T>()[row] = softmax.loss();
  if (!spec.grad_x) return;

  const T normalizer = slice.is_last() ? softmax.normalizer() : 1;
  if (total != 0) values *= math::exp(shift - softmax.shift()) * normalizer * spec.factor;
  store(values.data(), slice.classes, logits);
  if (hot >= 0)
    std::memcpy((spec.target_rows + row * spec.width).data, (spec.table + hot * spec.width).data,
                spec.width * size_of(spec.table.dtype));
  Row<T> sum(spec.grad_x.as<T>() + row * spec.width, spec.width);
  if (kept * normalizer != 1) sum *= kept * normalizer;
  if (slice.is_last())
    sum -= view_row(spec.target_rows, row, spec.width, scratch) * (softmax.others * normalizer * spec.factor);
}

template <class T>
void slice_gradient_row(const SliceLossGradSpec& spec, std::int64_t row, T* scratch) {
  const ClassSlice& slice = spec.slice;
  const Buffer logits = slice.logits + row * slice.row_stride;
  const std::int64_t target = slice.targets.as<std::int64_t>()[row];
  Row<T> values(scratch, slice.classes);
  if (!slice.counts(target)) return store(values.setZero().data(), slice.classes, logits);
  const RunningSoftmax<T>& softmax = slice.softmaxes.as<RunningSoftmax<T>>()[row];
  load(logits, slice.classes, values.data());
  exponentiate(values, softmax.shift());
  if (const std::int64_t hot = slice.column_of(target); hot >= 0) values[hot] = -softmax.others;
  values *= softmax.normalizer() * spec.row_weights.as<T>()[row * spec.row_weight_stride];
  store(values.data(), slice.classes, logits);
}

void check_targets(Buffer targets, std::int64_t rows, std::int64_t classes, std::int64_t ignore_index) {
  for (const std::int64_t target : std::span(targets.as<std::int64_t>(), dry_state != nullptr ? 0 : rows)) {
    const bool valid = target == ignore_index || (target >= 0 && target < classes);
    if (!valid) BadIndex{BadIndex::cross_entropy, target, classes}.raise();
  }
}

}  // namespace

void run(const SoftmaxSpec& spec) {
  with_real_type(promote_types(spec.in.dtype, spec.out.dtype), [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.rows, spec.width, 2 * spec.width,
                                 [&](std::int64_t row, T* scratch) { softmax_row(spec, row, scratch); });
  });
}

void run(const SoftmaxGradSpec& spec) {
  with_real_type(spec.y.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.rows, spec.width, 2 * spec.width, [&](std::int64_t row, T* scratch) {
      softmax_backward_row(spec, row, scratch);
    });
  });
}

void run(const CrossEntropySpec& spec) {
  check_targets(spec.targets, spec.rows, spec.classes, spec.ignore_index);
  with_real_type(spec.logits.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.rows, spec.classes, spec.classes, [&](std::int64_t row, T* scratch) {
      cross_entropy_row(spec, row, scratch);
    });
  });
}

void run(const SliceLossSpec& spec) {
  const ClassSlice& slice = spec.slice;
  if (slice.first_class == 0) check_targets(slice.targets, slice.rows, slice.all_classes, slice.ignore_index);
  with_real_type(slice.logits.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(slice.rows, slice.classes, std::max(slice.classes, spec.width),
                                 [&](std::int64_t row, T* scratch) { slice_loss_row(spec, row, scratch); });
  });
}

void run(const SliceLossGradSpec& spec) {
  const ClassSlice& slice = spec.slice;
  with_real_type(slice.logits.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(slice.rows, slice.classes, slice.classes, [&](std::int64_t row, T* scratch) {
      slice_gradient_row(spec, row, scratch);
    });
  });
}

}  // namespace halftape::cpu
