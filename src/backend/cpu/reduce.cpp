#include <algorithm>
#include <array>
#include <numeric>

#include "backend/cpu/convert.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/parallel.h"

namespace halftape::cpu {
namespace {

constexpr std::int64_t summed_run = 512;

/// Sums are carried in double, or exactly for integers.
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

template <class T>
void store_sums(const ReduceJob& job, Total<T>* totals, std::int64_t count, std::int64_t first) {
  if constexpr (std::is_floating_point_v<T>) {
    for (std::int64_t i = 0; i < count; ++i) totals[i] *= job.scale;
  }
  store(totals, count, job.out + first);
}

template <class T>
void sum_rows(const ReduceJob& job) {
  parallel_for(job.outer, job.length, [&](std::int64_t row) {
    std::array<T, summed_run> scratch;
    Total<T> total = 0;
    for (std::int64_t first = 0; first < job.length; first += summed_run) {
      const std::int64_t count = std::min(summed_run, job.length - first);
      const T* values = view(job.in + (row * job.length + first), count, scratch.data());
      // Fixed lanes let it vectorise without leaving the order of the additions to the compiler.
      std::array<Total<T>, 16> lanes{};
      std::int64_t i = 0;
      for (; i + 16 <= count; i += 16) {
        for (int lane = 0; lane < 16; ++lane) lanes[lane] += values[i + lane];
      }
      total = std::accumulate(values + i, values + count, std::accumulate(lanes.begin(), lanes.end(), total));
    }
    store_sums<T>(job, &total, 1, row);
  });
}

/// Calls `body(first input, first output, count)` for runs of adjacent outputs.
template <class Body>
void for_each_column_run(const ReduceJob& job, const Body& body) {
  const std::int64_t width = std::clamp<std::int64_t>(round_up(job.inner / 4, 32), 32, summed_run);
  const std::int64_t runs = ceil_div(job.inner, width);
  parallel_for(job.outer * runs, job.length * std::min(width, job.inner), [&](std::int64_t task) {
    const std::int64_t outer = task / runs;
    const std::int64_t column = task % runs * width;
    body(job.in + (outer * job.length * job.inner + column), outer * job.inner + column,
         std::min(width, job.inner - column));
  });
}

template <class T>
void sum_columns(const ReduceJob& job) {
  for_each_column_run(job, [&](Buffer in, std::int64_t first, std::int64_t count) {
    std::array<T, summed_run> scratch;
    std::array<Total<T>, summed_run> totals{};
    for (std::int64_t row = 0; row < job.length; ++row) {
      const T* values = view(in + row * job.inner, count, scratch.data());
      for (std::int64_t i = 0; i < count; ++i) totals[i] += values[i];
    }
    store_sums<T>(job, totals.data(), count, first);
  });
}

template <class T>
void find_maxima(const ReduceJob& job) {
  parallel_for(job.outer * job.inner, job.length, [&](std::int64_t output) {
    const Buffer in = job.in + (output / job.inner * job.length * job.inner + output % job.inner);
    std::array<T, summed_run> scratch;
    T best{};
    std::int64_t best_index = 0;
    load(in, 1, &best);
    for (std::int64_t first = 0; first < job.length; first += summed_run) {
      const std::int64_t count = std::min(summed_run, job.length - first);
      const T* values = view(in + first * job.inner, count, scratch.data(), job.inner);
      for (std::int64_t i = 0; i < count; ++i) {
        if (!math::beats(values[i], first + i, best, best_index)) continue;
        best = values[i];
        best_index = first + i;
      }
    }
    if (job.kind == ReduceJob::Kind::max)
      store(&best, 1, job.out + output);
    else
      store(&best_index, 1, job.out + output);
  });
}

}  // namespace

void run(const ReduceJob& job) {
  with_compute_type(job.in.dtype, [&]<class T>(T) {
    if (job.kind != ReduceJob::Kind::sum) return find_maxima<T>(job);
    if (job.inner == 1) return sum_rows<T>(job);
    sum_columns<T>(job);
  });
}

}  // namespace halftape::cpu
