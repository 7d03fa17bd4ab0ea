#include <cmath>

#include "backend/cpu/cpu.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"
#include "core/bad_index.h"

namespace halftape::cpu {
namespace {

template <class T>
void softmax_row(const SoftmaxJob& job, std::int64_t row, T* scratch) {
  const ConstRow<T> in = view_row(job.in, row, job.width, scratch + job.width);
  Row<T> out(scratch, job.width);
  out = in;
  const auto [shift, total] = unnormalized_softmax(out);
  if (job.log)
    out = in - shift - std::log(total);
  else
    out /= total;
  store_row(out, job.out, row);
}

template <class T>
void softmax_backward_row(const SoftmaxGradJob& job, std::int64_t row, T* scratch) {
  const ConstRow<T> grad = view_row(job.grad, row, job.width, scratch + job.width);
  Row<T> values(scratch, job.width);
  load(job.y + row * job.width, job.width, values.data());
  if (job.log) {
    exponentiate(values, T(0));
    values = grad - values * static_cast<T>(accurate_sum(grad));
  } else {
    values *= grad - static_cast<T>(accurate_sum(grad * values));
  }
  store_row(values, job.grad_x, row);
}

template <class T>
void cross_entropy_row(const CrossEntropyJob& job, std::int64_t row, T* scratch) {
  const std::int64_t target = job.targets.as<std::int64_t>()[row];
  Row<T> values(scratch, job.classes);
  T loss = 0;
  if (target == job.ignore_index) {
    values.setZero();
  } else {
    load(job.logits + row * job.row_stride, job.classes, values.data());
    const T target_logit = values[target];
    const auto [shift, total] = unnormalized_softmax(values);
    loss = shift - target_logit + std::log(total);
    const T weight =
        job.factor * (job.row_weights ? job.row_weights.as<T>()[row * job.row_weight_stride] : 1);
    const T at_target = (values[target] / total - 1) * weight;
    values *= weight / total;
    values[target] = at_target;
  }
  if (job.losses) job.losses.as<T>()[row] = loss;
  if (job.gradient) store(values.data(), job.classes, job.gradient + row * job.row_stride);
}

}  // namespace

void run(const SoftmaxJob& job) {
  with_real_type(promote_types(job.in.dtype, job.out.dtype), [&]<class T>(T) {
    parallel_for_with_scratch<T>(job.rows, job.width, 2 * job.width,
                                 [&](std::int64_t row, T* scratch) { softmax_row(job, row, scratch); });
  });
}

void run(const SoftmaxGradJob& job) {
  with_real_type(job.y.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(job.rows, job.width, 2 * job.width, [&](std::int64_t row, T* scratch) {
      softmax_backward_row(job, row, scratch);
    });
  });
}

void run(const CrossEntropyJob& job) {
  for (const std::int64_t target :
       std::span(job.targets.as<std::int64_t>(), dry_state != nullptr ? 0 : job.rows)) {
    const bool valid = target == job.ignore_index || (target >= 0 && target < job.classes);
    if (!valid) BadIndex{BadIndex::cross_entropy, target, job.classes}.raise();
  }
  with_real_type(job.logits.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(job.rows, job.classes, job.classes,
                                 [&](std::int64_t row, T* scratch) { cross_entropy_row(job, row, scratch); });
  });
}

}  // namespace halftape::cpu
