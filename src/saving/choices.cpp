#include "saving/choices.h"

#include <algorithm>
#include <atomic>

#include "core/check.h"
#include "core/lasting.h"

namespace halftape {
namespace {

std::atomic<int> tables_alive = 0;

struct ThreadChoices {
  std::weak_ptr<const Choices> in_force;
  std::shared_ptr<const Choices> owned;
};

thread_local ThreadChoices this_threads_choices;

}  // namespace

Choices::Choices(std::vector<RegionChoice> rows, bool for_a_model)
    : rows_(std::move(rows)), for_a_model_(for_a_model) {
  for (RegionChoice& row : rows_) {
    check(row_at_.emplace(row.path, row_at_.size()).second, "plan: it has two choices for '", row.path, "'");
    if (!row.runs.empty()) row.runs = sorted_runs("plan: '" + row.path + "'", std::move(row.runs), SIZE_MAX);
  }
  ++tables_alive;
  counted_ = std::shared_ptr<void>(nullptr, [](void*) { --tables_alive; });
}

const RegionChoice* Choices::find(const std::string& path) const {
  const auto found = row_at_.find(path);
  return found != row_at_.end() ? &rows_[found->second] : nullptr;
}

bool Choices::any() { return tables_alive.load(std::memory_order_relaxed) > 0; }

std::shared_ptr<const Choices> thread_choices() { return this_threads_choices.in_force.lock(); }

void set_thread_choices(const std::shared_ptr<const Choices>& choices) {
  if (choices == thread_choices()) return;
  note_change(std::shared_ptr<ThreadChoices>(std::shared_ptr<void>(), &this_threads_choices));
  switches_revision().advance();
  this_threads_choices = {choices, choices && !choices->for_a_model() ? choices : nullptr};
}

std::vector<CheckpointRun> sorted_runs(std::string_view who, std::vector<CheckpointRun> runs,
                                       std::size_t steps) {
  std::ranges::sort(runs, starts_before);
  runs.erase(std::unique(runs.begin(), runs.end()), runs.end());
  std::vector<std::size_t> open_ends{steps};
  for (const auto [begin, end] : runs) {
    check(begin < end, who, ": expected a run of at least one step, got ", begin, " to ", end);
    check(end <= steps, who, ": expected a run within ", steps, " modules, got ", begin, " to ", end);
    while (open_ends.back() <= begin) open_ends.pop_back();
    check(end <= open_ends.back(), who, ": the run from ", begin, " to ", end, " crosses another");
    open_ends.push_back(end);
  }
  return runs;
}

}  // namespace halftape
