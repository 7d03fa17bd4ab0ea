#include <halftape/train/job_plan.h>

#include <algorithm>

#include "io/folder_update.h"
#include "job/budget.h"
#include "job/data.h"
#include "job/rehearsal.h"
#include "models/quantized.h"
#include "plan/device.h"

namespace halftape::train {
namespace {

void plan_with_no_budget(const config::Config& config, const JobSettings& settings, JobPlan& result) {
  const Rehearsal rehearsal(config, settings, false);
  result.plan = rehearsal.planner(settings.batches.batch).as_is();
  result.report = rehearsal.report(result.plan);
  const Device device = settings.batches.device;
  result.fits =
      device.index() >= cuda_device_count() || result.plan.peak_reserved_bytes <= auto_budget(device);
}

}  // namespace

JobPlan plan_job(const JobOptions& options) {
  const io::FolderReading reading(options.resume);
  config::Config config = compose_job_config(options);
  const DryRun any_device;
  JobSettings settings(config, options);
  choose_row_length(config, settings);
  refit_old_budget(config, options, settings);
  JobPlan result{.config = resolve_job_config(config, settings), .budget_bytes = settings.budget};
  if (!settings.budget) plan_with_no_budget(config, settings, result);

  const Rehearsal rehearsal(config, settings, true);
  result.parameters = count_parameters(rehearsal.model());
  for (const Tensor& parameter : rehearsal.model().parameters())
    result.trained_parameters += parameter.requires_grad() ? parameter.numel() : 0;
  Planner planner = rehearsal.planner(settings.batches.batch);
  result.min_budget_bytes = rehearsal.min_budget(planner);
  if (!settings.budget) return result;
  warn_if_not_free(settings.batches.device, *settings.budget);

  result.fits = *settings.budget >= result.min_budget_bytes;
  if (!result.fits) {
    const BudgetTooSmall refusal = rehearsal.refusal(planner, *settings.budget);
    result.refusal = refusal.details();
    result.refused_for_accumulation = refusal.is_due_to_accumulation();
    result.holders = refusal.holders();
  }
  result.plan = rehearsal.plan_within(planner, std::max(*settings.budget, result.min_budget_bytes)).value();
  result.report = rehearsal.report(result.plan);
  return result;
}

}  // namespace halftape::train
