#include <algorithm>
#include <array>
#include <numeric>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

constexpr std::int64_t cumulated_run = 256;

template <class T>
void cumulate_rows(const CumsumSpec& spec) {
  const std::int64_t stride = spec.backwards ? -1 : 1;
  parallel_for(spec.outer, spec.length, [&](std::int64_t row) {
    std::array<T, cumulated_run> values;
    T total = 0;
    for (std::int64_t first = 0; first < spec.length; first += cumulated_run) {
      const std::int64_t count = std::min(cumulated_run, spec.length - first);
      load(spec.in + spec.term(row, first), count, values.data(), stride);
      std::inclusive_scan(values.begin(), values.begin() + count, values.begin(), std::plus<>(), total);
      total = values[count - 1];
      store(values.data(), count, spec.out + spec.term(row, first), stride);
    }
  });
}

template <class T>
void cumulate_columns(const CumsumSpec& spec) {
  const std::int64_t runs = ceil_div(spec.inner, cumulated_run);
  parallel_for(spec.outer * runs, spec.length * std::min(cumulated_run, spec.inner), [&](std::int64_t task) {
    const std::int64_t column = task % runs * cumulated_run;
    const std::int64_t count = std::min(cumulated_run, spec.inner - column);
    std::array<T, cumulated_run> scratch;
    std::array<T, cumulated_run> totals;
    std::fill_n(totals.begin(), count, 0);
    for (std::int64_t i = 0; i < spec.length; ++i) {
      const std::int64_t at = spec.term(task / runs, i) + column;
      const T* values = view(spec.in + at, count, scratch.data());
      for (std::int64_t j = 0; j < count; ++j) totals[j] += values[j];
      store(totals.data(), count, spec.out + at);
    }
  });
}

}  // namespace

// Sums are carried in double, or exactly for integers.
void run(const CumsumSpec& spec) {
  const bool is_real = is_floating(spec.in.dtype);
  if (spec.inner == 1) return is_real ? cumulate_rows<double>(spec) : cumulate_rows<std::int64_t>(spec);
  return is_real ? cumulate_columns<double>(spec) : cumulate_columns<std::int64_t>(spec);
}

}  // namespace halftape::cpu
