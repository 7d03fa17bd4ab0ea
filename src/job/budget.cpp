#include "job/budget.h"

#include <halftape/train/training_state.h>

#include <utility>

#include "core/check.h"
#include "core/log.h"
#include "job/job_planner.h"
#include "plan/device.h"

namespace halftape::train {
namespace {

Plan plan_or_refuse(const config::Config& config, const JobSettings& settings) {
  const JobPlanner planner(config, settings);
  if (std::optional<Plan> plan = planner.run(settings.budget, false).fastest) return *std::move(plan);
  throw planner.refusal(*settings.budget, planner.run(std::nullopt, true).least.value());
}

bool has_an_old_runs_budget(const config::Config& config, const JobOptions& options) {
  if (options.resume.empty()) return false;
  io::Metadata metadata = training_state_metadata(options.resume);
  return metadata[budget_version_key] != budget_version &&
         config::Config::parse(metadata[saved_config_key]).get<std::string>("budget", "") ==
             config.get<std::string>("budget", "");
}

/// Such as the `resolved_config.yaml` of an old run.
bool has_an_old_files_budget(const config::Config& config, const JobOptions& options) {
  if (options.config_file.empty()) return false;
  const config::Config file = config::Config::load(options.config_file);
  return file.get("format_version", 0) == 1 && file.contains("budget") && !config["budget"].is_null() &&
         file["budget"].to_yaml() == config["budget"].to_yaml();
}

}  // namespace

void refit_old_budget(const config::Config& config, const JobOptions& options, JobSettings& settings) {
  const bool old_plan = settings.saved_plan && settings.saved_plan->stale;
  const bool inherited = (old_plan && config["budget"].is_null()) ||
                         has_an_old_runs_budget(config, options) || has_an_old_files_budget(config, options);
  if (!settings.budget || !(old_plan || inherited)) return;
  const auto needed = [&] { return JobPlanner(config, settings).min_budget(); };
  const std::size_t budget = *settings.budget;
  if (old_plan && needed() > budget) {
    write_log(
        LogLevel::warning,
        concat(settings.plan_file,
               " is from an earlier halftape and no longer fits its budget, so the step is planned again"));
    settings.saved_plan.reset();
  }
  // A larger gap comes from a larger step, not from how tensors pack.
  if (const std::size_t least = needed(); inherited && least > budget && least - budget <= budget / 8) {
    write_log(LogLevel::warning,
              concat("the saved budget of ", format_bytes(budget),
                     " is from an earlier halftape, and is raised by ", format_bytes(least - budget)));
    settings.budget = least;
    settings.budget_was_raised = true;
  }
}

JobBudget::JobBudget(const config::Config& config, const JobSettings& settings) : plan_(settings.saved_plan) {
  if (settings.shard) sharded_on_ = settings.batches.device;
  if (!settings.budget) return;
  plan_ = plan_or_refuse(config, settings);
  warn_if_not_free(plan_->device, *settings.budget);
  set_memory_budget(plan_->device, plan_->peak_reserved_bytes);
  set_memory_limit(plan_->device, settings.budget);
}

JobBudget::~JobBudget() {  // NOLINT(bugprone-exception-escape): ending a budget takes nothing
  if (sharded_on_) set_staging_bytes(*sharded_on_, 0);
  if (plan_ && plan_->homes.any()) set_staging_bytes(plan_->device, 0);
  if (plan_ && plan_->budget_bytes) set_memory_budget(plan_->device, std::nullopt);
}

}  // namespace halftape::train
