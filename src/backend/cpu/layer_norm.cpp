#include <cmath>

#include "backend/cpu/cpu.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"

namespace halftape::cpu {
namespace {

template <class T>
void normalize_row(const LayerNormJob& job, std::int64_t row, T* scratch) {
  const std::int64_t width = job.width;
  Row<T> values(scratch, width);
  T* spare = scratch + width;
  load(job.x + row * width, width, values.data());
  if (job.residual) {
    values += view_row(job.residual, row, width, spare);
    store_row(values, job.sum, row);
    load(job.sum + row * width, width, values.data());  // Backward will see the rounded sum.
  }

  const T origin = values[0];
  values -= origin;
  const auto mean = static_cast<T>(accurate_sum(values) / static_cast<double>(width));
  values -= mean;
  const auto inverse_std = static_cast<T>(1 / std::sqrt(accurate_sum(values.square()) / width + job.eps));
  if (job.statistics) {
    job.statistics.as<T>()[2 * row] = mean;
    job.statistics.as<T>()[2 * row + 1] = inverse_std;
  }

  values *= inverse_std;
  if (job.weight) values *= view_row(job.weight, 0, width, spare);
  if (job.bias) values += view_row(job.bias, 0, width, spare);
  store_row(values, job.out, row);
}

template <class T>
void backward_group(const LayerNormGradJob& job, std::int64_t group, T* scratch) {
  const std::int64_t width = job.width;
  Row<T> normalized(scratch, width);
  Row<T> grad(scratch + width, width);
  T* spare = scratch + 2 * width;
  T* partials = job.partials ? job.partials.as<T>() + 2 * group * width : nullptr;
  if (partials != nullptr) std::fill_n(partials, 2 * width, T(0));

  const std::int64_t end = std::min(job.rows, (group + 1) * job.rows_per_group);
  for (std::int64_t row = group * job.rows_per_group; row < end; ++row) {
    const T inverse_std = job.statistics.as<T>()[2 * row + 1];
    const auto x = view_row(job.x, row, width, spare);
    normalized = (x - x[0] - job.statistics.as<T>()[2 * row]) * inverse_std;
    load(job.grad + row * width, width, grad.data());
    if (partials != nullptr) {
      Row<T>(partials, width) += grad * normalized;
      Row<T>(partials + width, width) += grad;
    }
    if (!job.grad_x) continue;

    if (job.weight) grad *= view_row(job.weight, 0, width, spare);
    const T mean = grad.mean();
    const T projection = (grad * normalized).mean();
    grad = (grad - mean - normalized * projection) * inverse_std;
    if (job.grad_of_sum) grad += view_row(job.grad_of_sum, row, width, spare);
    store_row(grad, job.grad_x, row);
    if (job.grad_x_copy) store_row(grad, job.grad_x_copy, row);
  }
}

/// `which` is 0 for the weight and 1 for the bias.
template <class T>
void sum_partials(const LayerNormGradJob& job, std::int64_t which, double* scratch) {
  const Buffer out = which == 0 ? job.grad_weight : job.grad_bias;
  if (!out) return;
  Row<double> total(scratch, job.width);
  total.setZero();
  for (std::int64_t group = 0; group < job.groups; ++group)
    total += ConstRow<T>(job.partials.as<T>() + (2 * group + which) * job.width, job.width)
                 .template cast<double>();
  store_row(total, out, 0);
}

}  // namespace

void run(const LayerNormJob& job) {
  with_real_type(job.residual ? job.sum.dtype : job.x.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(job.rows, job.width, 2 * job.width,
                                 [&](std::int64_t row, T* scratch) { normalize_row(job, row, scratch); });
  });
}

void run(const LayerNormGradJob& job) {
  with_real_type(job.statistics.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(
        job.groups, job.rows_per_group * job.width, 3 * job.width,
        [&](std::int64_t group, T* scratch) { backward_group(job, group, scratch); });
    parallel_for_with_scratch<double>(
        2, job.groups * job.width, job.width,
        [&](std::int64_t which, double* scratch) { sum_partials<T>(job, which, scratch); });
  });
}

}  // namespace halftape::cpu
