#pragma once

#include <halftape/region.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {
namespace detail {

/// The plan's runs for the innermost region, or else `own`. Either is sorted as `sorted_runs` does.
std::vector<CheckpointRun> runs_of_scan(const std::vector<CheckpointRun>& own);
/// The next region to open is this step of the innermost one.
void start_step(std::size_t index);
std::size_t checked_step_count(std::string_view name, std::int64_t count, std::int64_t least);
/// `rows[i]` has the tensors of step i's output. Each column is stacked along a new first dimension.
Tensors stack_columns(std::vector<Tensors> rows);

/// All the steps of a scan use one copy of its function.
template <class Fn>
auto share_callable(Fn&& fn) {
  return std::make_shared<decltype(keep_callable(std::forward<Fn>(fn)))>(keep_callable(std::forward<Fn>(fn)));
}

/// The steps of the innermost region, with a checkpoint around each run. `step(i, state)` opens one region.
template <class Step>
class Scan : public std::enable_shared_from_this<Scan<Step>> {
 public:
  Scan(Step step, const std::vector<CheckpointRun>& own_runs)
      : step_(std::move(step)), runs_(runs_of_scan(own_runs)) {}

  /// The runs before `next_run` are open or over.
  template <class State>
  State run(CheckpointRun span, std::size_t next_run, State state) {
    for (std::size_t i = span.begin; i < span.end;) {
      while (next_run < runs_.size() && runs_[next_run].begin < i) ++next_run;
      if (next_run == runs_.size() || runs_[next_run].begin > i) {
        start_step(i);
        state = step_(i++, state);
        continue;
      }
      // A plan holds for a shorter scan too.
      const CheckpointRun inner{i, std::min(runs_[next_run++].end, span.end)};
      state = call_for_replay([self = this->shared_from_this(), inner, next_run](
                                  const State& first) -> State { return self->run(inner, next_run, first); },
                              state);
      i = inner.end;
    }
    return state;
  }

 private:
  Step step_;
  std::vector<CheckpointRun> runs_;
};

template <class State, class Step>
State run_steps(std::size_t count, State start, Step step, const std::vector<CheckpointRun>& own_runs = {}) {
  static_assert(holds_tensors<State>(),
                "a scan's state is a Tensor, or a pair, tuple, array, vector, map or optional of them");
  return std::make_shared<Scan<Step>>(std::move(step), own_runs)->run({0, count}, 0, std::move(start));
}

/// `scan_outputs`, with a list of the outputs in place of their stack.
template <class State, class Cell>
auto scan_to_list(std::string_view name, std::int64_t count, State start, Cell&& cell) {
  const auto step = share_callable(std::forward<Cell>(cell));
  using Output = std::decay_t<std::tuple_element_t<1, decltype(region(name, step, count, start))>>;
  static_assert(holds_tensors<Output>(), "a cell's output is a Tensor, or a nesting of them");

  const RegionScope scope(name);
  auto outputs = std::make_shared<std::vector<Output>>();
  State last = run_steps(checked_step_count(name, count, 1), std::move(start),
                         [step, weak = std::weak_ptr(outputs)](std::int64_t i, const State& state) -> State {
                           auto [next, output] = region("step", step, i, state);
                           // A step that is replayed has given its output already.
                           if (const auto given = weak.lock(); given && std::ssize(*given) == i)
                             given->push_back(std::move(output));
                           return std::move(next);
                         });
  return std::pair(std::move(last), std::move(*outputs));
}

}  // namespace detail

/// `state = fn(i, state)` for each i from 0 to `count` - 1. Returns the last state.
///
/// Each step is a `region`, and a plan can also recompute runs of steps together, so that a long scan needs
/// room for only a few states. The state is any nesting of tensors.
template <class State, class Fn>
State scan(std::string_view name, std::int64_t count, State start, Fn&& fn) {
  const detail::RegionScope scope(name);
  return detail::run_steps(
      detail::checked_step_count(name, count, 0), std::move(start),
      [step = detail::share_callable(std::forward<Fn>(fn))](std::int64_t i, const State& state) -> State {
        return region("step", step, i, state);
      });
}

/// A `scan` of at least one step, whose `cell` returns a pair: the next state and an output. Returns the last
/// state, and the outputs stacked along a new first dimension. An output too is any nesting of tensors.
template <class State, class Cell>
auto scan_outputs(std::string_view name, std::int64_t count, State start, Cell&& cell) {
  auto [last, outputs] = detail::scan_to_list(name, count, std::move(start), std::forward<Cell>(cell));
  std::vector<Tensors> rows;
  for (auto& output : outputs) {
    Tensors& row = rows.emplace_back();
    detail::for_each_tensor(output, [&](Tensor& tensor) { row.push_back(std::exchange(tensor, {})); });
  }
  const Tensors stacked = detail::stack_columns(std::move(rows));
  auto column = stacked.begin();
  detail::for_each_tensor(outputs.front(), [&](Tensor& tensor) { tensor = *column++; });
  return std::pair(std::move(last), std::move(outputs.front()));
}

}  // namespace halftape
#pragma GCC visibility pop
