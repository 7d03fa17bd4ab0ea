#include <halftape/train/job_plan.h>

#include <algorithm>

#include "core/check.h"
#include "io/folder_update.h"
#include "job/budget.h"
#include "job/data.h"
#include "job/job_planner.h"
#include "job/rehearsal.h"
#include "models/quantized.h"
#include "plan/device.h"

namespace halftape::train {
namespace {

void plan_with_no_budget(const config::Config& config, const JobSettings& settings, JobPlan& result) {
  const Homes homes = settings.saved_plan ? settings.saved_plan->homes : Homes();
  const Rehearsal rehearsal(config, settings, homes, false);
  result.plan = rehearsal.planner(settings.offload).as_is();
  result.plan.homes = homes;
  result.report = rehearsal.report(result.plan);
  const Device device = settings.batches.device;
  result.fits =
      device.index() >= cuda_device_count() || result.plan.peak_reserved_bytes <= auto_budget(device);
}

void count_parameters_of(const nn::Module& model, JobPlan& result) {
  result.parameters = count_parameters(model);
  for (const Tensor& parameter : model.parameters())
    result.trained_parameters += parameter.requires_grad() ? parameter.numel() : 0;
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

  count_parameters_of(Rehearsal(config, settings, {}).model(), result);
  const JobPlanner planner(config, settings);
  const auto [fastest, least] = planner.run(settings.budget, true);
  result.min_budget_bytes = least.value().budget_bytes.value();
  if (!settings.budget) return result;
  warn_if_not_free(settings.batches.device, *settings.budget);

  result.fits = fastest.has_value();
  if (!result.fits) {
    const BudgetTooSmall refusal = planner.refusal(*settings.budget, *least);
    result.refusal = refusal.details();
    result.refused_for_accumulation = refusal.is_due_to_accumulation();
    result.holders = refusal.holders();
  }
  result.plan = fastest.value_or(*least);
  result.report = Rehearsal(config, settings, result.plan.homes).report(result.plan);
  return result;
}

std::vector<LargestBatch> largest_batches(const JobOptions& options,
                                          const std::vector<std::int64_t>& lengths) {
  const io::FolderReading reading(options.resume);
  const config::Config config = compose_job_config(options);
  const DryRun any_device;
  const JobSettings settings(config, options);
  check(settings.budget.has_value(), "largest_batches: the job has no budget");
  const std::int64_t longest = limits_of_model(config, settings).max_length;
  std::vector<LargestBatch> largest;
  std::optional<Plan> least;
  for (const std::int64_t length : lengths) {
    if (length > longest) continue;
    const JobPlanner planner = JobPlanner(config, settings).with_rows(1, length);
    if (!least) least = planner.run(std::nullopt, true).least;
    largest.push_back({length, planner.largest_batch_within(*settings.budget, least.value(), INT32_MAX)});
  }
  return largest;
}

}  // namespace halftape::train
