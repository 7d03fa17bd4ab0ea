#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include "array/array.h"
#include "core/dry.h"

namespace halftape::cpu {

/// How many threads are worth waking for `tasks` tasks that each touch about `cost` elements.
inline int threads_for(std::int64_t tasks, std::int64_t cost) {
  constexpr double elements_per_thread = 16384;
  const double worthwhile = static_cast<double>(tasks) * static_cast<double>(cost) / elements_per_thread;
  if (tasks < 2 || worthwhile < 2) return 1;
  return static_cast<int>(std::min({worthwhile, static_cast<double>(tasks), 1.0 * omp_get_max_threads()}));
}

/// Calls `body(task, thread)` for each task. `body` must not throw.
/// A dry run skips it, so a spec that touches data anywhere else must check for one itself.
template <class Body>
void parallel_for_on(int threads, std::int64_t tasks, const Body& body) {
  if (dry_state != nullptr) return;
  if (threads == 1) {
    for (std::int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  // Shares are small enough that a thread which the system delays does not hold up the rest.
  const std::int64_t share = ceil_div(tasks, 8 * std::int64_t{threads});
#pragma omp parallel for num_threads(threads) schedule(dynamic, share)
  for (std::int64_t task = 0; task < tasks; ++task) body(task, omp_get_thread_num());
}

/// Calls `body(task)` for each task.
template <class Body>
void parallel_for(std::int64_t tasks, std::int64_t cost, const Body& body) {
  parallel_for_on(threads_for(tasks, cost), tasks, [&](std::int64_t task, int) { body(task); });
}

/// Calls `body(task, scratch)` for each task, with `scratch_size` elements of workspace for each thread.
template <class T, class Body>
void parallel_for_with_scratch(std::int64_t tasks, std::int64_t cost, std::int64_t scratch_size,
                               const Body& body) {
  const int threads = threads_for(tasks, cost);
  const std::int64_t stride = round_up(scratch_size, 64);  // Aligned, and on cache lines of its own.
  const Array workspace =
      Array::empty({threads, stride}, dtype_of<T>(), Device::cpu(), MemoryCategory::workspace);
  T* scratch = workspace.buffer().template as<T>();
  parallel_for_on(threads, tasks,
                  [&](std::int64_t task, int thread) { body(task, scratch + thread * stride); });
}

}  // namespace halftape::cpu
