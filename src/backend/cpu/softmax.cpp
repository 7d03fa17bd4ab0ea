#include <cmath>

#include "backend/cpu/cpu.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"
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
void cross_entropy_row(const CrossEntropySpec& spec, std::int64_t row, T* scratch) {
  const std::int64_t target = spec.targets.as<std::int64_t>()[row];
  Row<T> values(scratch, spec.classes);
  T loss = 0;
  if (target == spec.ignore_index) {
    values.setZero();
  } else {
    load(spec.logits + row * spec.row_stride, spec.classes, values.data());
    const T target_logit = values[target];
    const auto [shift, total] = unnormalized_softmax(values);
    loss = shift - target_logit + std::log(total);
    const T weight =
        spec.factor * (spec.row_weights ? spec.row_weights.as<T>()[row * spec.row_weight_stride] : 1);
    const T at_target = (values[target] / total - 1) * weight;
    values *= weight / total;
    values[target] = at_target;
  }
  if (spec.losses) spec.losses.as<T>()[row] = loss;
  if (spec.gradient) store(values.data(), spec.classes, spec.gradient + row * spec.row_stride);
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
  for (const std::int64_t target :
       std::span(spec.targets.as<std::int64_t>(), dry_state != nullptr ? 0 : spec.rows)) {
    const bool valid = target == spec.ignore_index || (target >= 0 && target < spec.classes);
    if (!valid) BadIndex{BadIndex::cross_entropy, target, spec.classes}.raise();
  }
  with_real_type(spec.logits.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.rows, spec.classes, spec.classes, [&](std::int64_t row, T* scratch) {
      cross_entropy_row(spec, row, scratch);
    });
  });
}

}  // namespace halftape::cpu
