#include <algorithm>
#include <array>
#include <numeric>

#include "backend/cpu/convert.h"
#include "backend/cpu/parallel.h"
#include "backend/primitives.h"

namespace halftape::cpu {
namespace {

constexpr std::int64_t summed_run = 512;

/// Sums are carried in double, or exactly for integers.
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

template <class T>
void store_sums(const ReduceSpec& spec, Total<T>* totals, std::int64_t count, std::int64_t first) {
  if constexpr (std::is_floating_point_v<T>) {
    for (std::int64_t i = 0; i < count; ++i) totals[i] *= spec.scale;
  }
  store(totals, count, spec.out + first);
}

template <class T>
void sum_rows(const ReduceSpec& spec) {
  parallel_for(spec.outer, spec.length, [&](std::int64_t row) {
    std::array<T, summed_run> scratch;
    Total<T> total = 0;
    for (std::int64_t first = 0; first < spec.length; first += summed_run) {
      const std::int64_t count = std::min(summed_run, spec.length - first);
      const T* values = view(spec.in + (row * spec.length + first), count, scratch.data());
      // Fixed lanes let it vectorise without leaving the order of the additions to the compiler.
      std::array<Total<T>, 16> lanes{};
      std::int64_t i = 0;
      for (; i + 16 <= count; i += 16) {
        for (int lane = 0; lane < 16; ++lane) lanes[lane] += values[i + lane];
      }
      total = std::accumulate(values + i, values + count, std::accumulate(lanes.begin(), lanes.end(), total));
    }
    store_sums<T>(spec, &total, 1, row);
  });
}

/// Calls `body(first input, first output, count)` for runs of adjacent outputs.
template <class Body>
void for_each_column_run(const ReduceSpec& spec, const Body& body) {
  const std::int64_t width = std::clamp<std::int64_t>(round_up(spec.inner / 4, 32), 32, summed_run);
  const std::int64_t runs = ceil_div(spec.inner, width);
  parallel_for(spec.outer * runs, spec.length * std::min(width, spec.inner), [&](std::int64_t task) {
    const std::int64_t outer = task / runs;
    const std::int64_t column = task % runs * width;
    body(spec.in + (outer * spec.length * spec.inner + column), outer * spec.inner + column,
         std::min(width, spec.inner - column));
  });
}

template <class T>
void sum_columns(const ReduceSpec& spec) {
  for_each_column_run(spec, [&](Buffer in, std::int64_t first, std::int64_t count) {
    std::array<T, summed_run> scratch;
    std::array<Total<T>, summed_run> totals{};
    for (std::int64_t row = 0; row < spec.length; ++row) {
      const T* values = view(in + row * spec.inner, count, scratch.data());
      for (std::int64_t i = 0; i < count; ++i) totals[i] += values[i];
    }
    store_sums<T>(spec, totals.data(), count, first);
  });
}

template <class T>
void find_extremes(const ReduceSpec& spec) {
  parallel_for(spec.outer * spec.inner, spec.length, [&](std::int64_t output) {
    const Buffer in = spec.in + (output / spec.inner * spec.length * spec.inner + output % spec.inner);
    std::array<T, summed_run> scratch;
    T best{};
    std::int64_t best_index = 0;
    load(in, 1, &best);
    best = spec.ordered(best);
    for (std::int64_t first = 0; first < spec.length; first += summed_run) {
      const std::int64_t count = std::min(summed_run, spec.length - first);
      const T* values = view(in + first * spec.inner, count, scratch.data(), spec.inner);
      // Most runs hold nothing better, and finding that out vectorises.
      int rivals = 0;
      for (std::int64_t i = 0; i < count; ++i) rivals += spec.ordered(values[i]) <= best ? 0 : 1;
      for (std::int64_t i = 0; rivals > 0 && i < count; ++i) {
        const T value = spec.ordered(values[i]);
        if (!math::beats(value, first + i, best, best_index)) continue;
        best = value;
        best_index = first + i;
      }
    }
    best = spec.ordered(best);
    if (spec.gives_indices())
      store(&best_index, 1, spec.out + output);
    else
      store(&best, 1, spec.out + output);
  });
}

}  // namespace

void run(const ReduceSpec& spec) {
  with_compute_type(spec.in.dtype, [&]<class T>(T) {
    if (spec.kind != ReduceSpec::Kind::sum) return find_extremes<T>(spec);
    if (spec.inner == 1) return sum_rows<T>(spec);
    sum_columns<T>(spec);
  });
}

}  // namespace halftape::cpu
