#pragma once

#include <halftape/plan.h>

#include "job/parts.h"

namespace halftape::train {

/// A job's parts in a dry run of their own, allocated as the real ones will be.
class Rehearsal {
 public:
  Rehearsal(const config::Config& config, const JobSettings& settings, bool under_budget);

  LanguageModel& model() const { return *parts_->model; }
  Planner planner(std::int64_t batch) const { return planner(batch, settings_.accumulate); }

  /// The planner's choice, unless the user has made one.
  std::optional<Plan> plan_within(Planner& planner, std::size_t budget) const;
  std::size_t min_budget(Planner& planner) const;
  BudgetTooSmall refusal(Planner& whole_batch, std::size_t budget) const;
  DryRunReport report(const Plan& plan) const;

 private:
  bool is_by_hand() const { return settings_.recompute || settings_.saved_plan; }
  Planner planner(std::int64_t batch, std::int64_t micro_batches) const;
  Step step(std::int64_t batch, std::int64_t micro_batches) const;

  DryRun dry_;
  const JobSettings& settings_;
  bool under_budget_;
  std::optional<JobParts> parts_;
};

}  // namespace halftape::train
