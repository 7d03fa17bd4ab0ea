#pragma once

#include <halftape/plan.h>

#include "job/settings.h"

namespace halftape::train {

/// A plan or a run that an earlier halftape saved may be a little short of memory today. This plans it again
/// within its budget or, if even that fails, raises the budget. Either is a warning.
void refit_old_budget(const config::Config& config, const JobOptions& options, JobSettings& settings);

/// Plans a job that has a budget or a plan file, before its model exists, so that the model goes into the
/// slab too. While it lives, the device is under that budget. It throws if the job does not fit.
class JobBudget {
 public:
  JobBudget(const config::Config& config, const JobSettings& settings);
  ~JobBudget();
  JobBudget(const JobBudget&) = delete;
  JobBudget& operator=(const JobBudget&) = delete;

  const std::optional<Plan>& plan() const { return plan_; }

 private:
  std::optional<Plan> plan_;
  std::optional<Device> sharded_on_;
};

}  // namespace halftape::train
