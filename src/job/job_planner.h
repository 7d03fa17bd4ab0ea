#pragma once

#include "job/settings.h"
#include "plan/homes_search.h"

namespace halftape::train {

/// Plans a job by rehearsals: its homes and its schedule, unless the user has chosen those.
class JobPlanner {
 public:
  JobPlanner(const config::Config& config, JobSettings settings);

  HomesSearch::Result run(std::optional<std::size_t> budget, bool wants_least) const;
  std::size_t min_budget() const { return run(std::nullopt, true).least.value().budget_bytes.value(); }
  /// `least` is the plan for the least budget.
  BudgetTooSmall refusal(std::size_t budget, const Plan& least) const;
  /// The largest batch below `too_large` that fits, or 0. `least` is the tightest plan for some other batch.
  std::int64_t largest_batch_within(std::size_t budget, const Plan& least, std::int64_t too_large) const;
  JobPlanner with_rows(std::int64_t batch, std::int64_t length) const;

 private:
  /// With no budget, the question is what the planner could do.
  bool is_by_hand() const { return (settings_.recompute || settings_.saved_plan) && settings_.budget; }
  HomesSearch search() const;

  const config::Config& config_;
  JobSettings settings_;
};

}  // namespace halftape::train
