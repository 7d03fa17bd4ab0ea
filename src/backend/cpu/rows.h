#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstdint>

#include "backend/cpu/convert.h"
#include "backend/math/scalar.h"

// Rows of the compute type, as Eigen arrays.

namespace halftape::cpu {

template <class T>
using Row = Eigen::Map<Eigen::Array<T, Eigen::Dynamic, 1>>;
template <class T>
using ConstRow = Eigen::Map<const Eigen::Array<T, Eigen::Dynamic, 1>>;

/// Row `index` of a row-major buffer, to read.
template <class T>
ConstRow<T> view_row(Buffer rows, std::int64_t index, std::int64_t width, T* scratch) {
  return {view(rows + index * width, width, scratch), width};
}

template <class T>
void store_row(const Row<T>& row, Buffer rows, std::int64_t index) {
  store(row.data(), row.size(), rows + index * row.size());
}

/// Sums in blocks and adds those in double, so that the error does not grow with the length.
template <class Expression>
double accurate_sum(const Eigen::ArrayBase<Expression>& values) {
  constexpr Eigen::Index block = 1024;
  double total = 0;
  for (Eigen::Index i = 0; i < values.size(); i += block) {
    total += values.segment(i, std::min(block, values.size() - i)).sum();
  }
  return total;
}

/// row = exp(row - shift). Eigen's own exp is not 0 at -inf, which masks rely on.
template <class T>
void exponentiate(Row<T> row, T shift) {
  T* values = row.data();
  const std::int64_t count = row.size();
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) values[i] = math::exp(values[i] - shift);
}

template <class T>
struct SoftmaxSums {
  T shift;
  T total;
};

/// Turns a row of scores into a softmax that is yet to be divided by `total`.
template <class T>
SoftmaxSums<T> unnormalized_softmax(Row<T> row) {
  const T shift = math::softmax_shift(row.maxCoeff());
  exponentiate(row, shift);
  return {shift, static_cast<T>(accurate_sum(row))};
}

}  // namespace halftape::cpu
