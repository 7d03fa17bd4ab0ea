#include <cmath>

#include "backend/cpu/parallel.h"
#include "backend/cpu/rows.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

template <class T>
void normalize_row(const LayerNormSpec& spec, std::int64_t row, T* scratch) {
  const std::int64_t width = spec.width;
  Row<T> values(scratch, width);
  T* spare = scratch + width;
  load(spec.x + row * width, width, values.data());
  if (spec.residual) {
    values += view_row(spec.residual, row, width, spare);
    store_row(values, spec.sum, row);
    load(spec.sum + row * width, width, values.data());  // Backward will see the rounded sum.
  }

  T mean = 0;
  if (spec.centred) {
    const T origin = values[0];
    values -= origin;
    mean = static_cast<T>(accurate_sum(values) / static_cast<double>(width));
    values -= mean;
  }
  const auto inverse_std = static_cast<T>(1 / std::sqrt(accurate_sum(values.square()) / width + spec.eps));
  if (spec.statistics) {
    spec.statistics.as<T>()[2 * row] = mean;
    spec.statistics.as<T>()[2 * row + 1] = inverse_std;
  }

  values *= inverse_std;
  if (spec.weight) values *= view_row(spec.weight, 0, width, spare);
  if (spec.bias) values += view_row(spec.bias, 0, width, spare);
  store_row(values, spec.out, row);
}

template <class T>
void backward_group(const LayerNormGradSpec& spec, std::int64_t group, T* scratch) {
  const std::int64_t width = spec.width;
  Row<T> normalized(scratch, width);
  Row<T> grad(scratch + width, width);
  T* spare = scratch + 2 * width;
  T* partials = spec.partials ? spec.partials.as<T>() + 2 * group * width : nullptr;
  if (partials != nullptr) std::fill_n(partials, 2 * width, T(0));

  const std::int64_t end = std::min(spec.rows, (group + 1) * spec.rows_per_group);
  for (std::int64_t row = group * spec.rows_per_group; row < end; ++row) {
    const T inverse_std = spec.statistics.as<T>()[2 * row + 1];
    const auto x = view_row(spec.x, row, width, spare);
    const T origin = spec.centred ? x[0] : 0;
    normalized = (x - origin - spec.statistics.as<T>()[2 * row]) * inverse_std;
    load(spec.grad + row * width, width, grad.data());
    if (partials != nullptr) {
      Row<T>(partials, width) += grad * normalized;
      if (spec.grad_bias) Row<T>(partials + width, width) += grad;
    }
    if (!spec.grad_x) continue;

    if (spec.weight) grad *= view_row(spec.weight, 0, width, spare);
    const T mean = spec.centred ? grad.mean() : 0;
    const T projection = (grad * normalized).mean();
    grad = (grad - mean - normalized * projection) * inverse_std;
    if (spec.grad_of_sum) grad += view_row(spec.grad_of_sum, row, width, spare);
    store_row(grad, spec.grad_x, row);
    if (spec.grad_x_copy) store_row(grad, spec.grad_x_copy, row);
  }
}

/// `which` is 0 for the weight and 1 for the bias.
template <class T>
void sum_partials(const LayerNormGradSpec& spec, std::int64_t which, double* scratch) {
  const Buffer out = which == 0 ? spec.grad_weight : spec.grad_bias;
  if (!out) return;
  Row<double> total(scratch, spec.width);
  total.setZero();
  for (std::int64_t group = 0; group < spec.groups; ++group)
    total += ConstRow<T>(spec.partials.as<T>() + (2 * group + which) * spec.width, spec.width)
                 .template cast<double>();
  store_row(total, out, 0);
}

}  // namespace

void run(const LayerNormSpec& spec) {
  with_real_type(spec.residual ? spec.sum.dtype : spec.x.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(spec.rows, spec.width, 2 * spec.width,
                                 [&](std::int64_t row, T* scratch) { normalize_row(spec, row, scratch); });
  });
}

void run(const LayerNormGradSpec& spec) {
  with_real_type(spec.statistics.dtype, [&]<class T>(T) {
    parallel_for_with_scratch<T>(
        spec.groups, spec.rows_per_group * spec.width, 3 * spec.width,
        [&](std::int64_t group, T* scratch) { backward_group(spec, group, scratch); });
    parallel_for_with_scratch<double>(
        2, spec.groups * spec.width, spec.width,
        [&](std::int64_t which, double* scratch) { sum_partials<T>(spec, which, scratch); });
  });
}

}  // namespace halftape::cpu
