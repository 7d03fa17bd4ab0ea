#pragma once

#include <halftape/plan.h>

#include "job/parts.h"

namespace halftape::train {

/// A job's parts in a dry run of their own, allocated as the real ones will be.
class Rehearsal {
 public:
  Rehearsal(const config::Config& config, const JobSettings& settings, const Homes& homes,
            bool under_budget = true);

  LanguageModel& model() const { return *parts_->model; }
  Planner planner(bool offload) const;
  DryRunReport report(const Plan& plan) const;
  Step step() const;

 private:
  DryRun dry_;
  const JobSettings& settings_;
  bool under_budget_;
  std::optional<JobParts> parts_;
};

}  // namespace halftape::train
