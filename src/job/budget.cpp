#include "job/budget.h"

#include <halftape/factories.h>
#include <halftape/train/job_plan.h>
#include <halftape/train/training_state.h>

#include <utility>

#include "core/check.h"
#include "core/log.h"
#include "job/parts.h"
#include "plan/largest_batch.h"
#include "plan/solver.h"

namespace halftape::train {
namespace {

/// A job's parts in a dry run of their own, allocated as the real ones will be.
class Rehearsal {
 public:
  Rehearsal(const config::Config& config, const JobSettings& settings, bool under_budget)
      : settings_(settings), under_budget_(under_budget) {
    if (under_budget) set_memory_budget(settings.batches.device, as_needed);
    parts_.emplace(config, settings);
    if (settings.saved_plan) apply_schedule(*parts_->model, *settings.saved_plan);
    empty_cache(settings.batches.device);
  }

  Gpt& model() const { return *parts_->model; }
  Planner planner(std::int64_t batch) const { return {model(), step(batch), {.offload = settings_.offload}}; }

  /// The planner's choice, unless the user has made one.
  std::optional<Plan> plan_within(Planner& planner, std::size_t budget) const {
    if (!is_by_hand()) return planner.try_plan(budget);
    const Plan plan = planner.as_is(budget);
    return plan.peak_reserved_bytes <= budget ? std::optional(plan) : std::nullopt;
  }

  std::size_t min_budget(Planner& planner) const {
    const bool as_it_is = !can_plan() || (is_by_hand() && settings_.budget);
    return as_it_is ? planner.as_is(0).peak_reserved_bytes : planner.min_budget();
  }

  BudgetTooSmall::Details refusal(Planner& whole_batch, std::size_t budget) const {
    const auto fits = [&](std::int64_t batch) {
      Planner smaller = planner(batch);
      return plan_within(smaller, budget).has_value();
    };
    return {budget, min_budget(whole_batch), largest_batch(settings_.batches.batch, fits),
            is_by_hand() && can_plan() ? std::optional(whole_batch.min_budget()) : std::nullopt};
  }

  DryRunReport report(const Plan& plan) const {
    apply_schedule(model(), plan);
    return dry_run(step(settings_.batches.batch), {.model = &model(), .under_budget = under_budget_});
  }

 private:
  bool can_plan() const { return std::cmp_less_equal(model().config().layers, max_chain_blocks); }
  bool is_by_hand() const { return settings_.recompute || settings_.saved_plan; }

  Step step(std::int64_t batch) const {
    return [this, shape = Shape{batch, settings_.batches.length}] {
      const std::int64_t never_read = 0;
      const auto tokens = [&] {
        return detail::from_host(&never_read, shape.numel(), DType::i64, shape,
                                 {.device = settings_.batches.device});
      };
      std::vector<Batch> batches;
      while (std::ssize(batches) < settings_.accumulate) batches.push_back({tokens(), tokens()});
      parts_->trainer->step(batches);
    };
  }

  DryRun dry_;
  const JobSettings& settings_;
  bool under_budget_;
  std::optional<JobParts> parts_;
};

Plan plan_or_refuse(const config::Config& config, const JobSettings& settings) {
  const Rehearsal rehearsal(config, settings, true);
  Planner planner = rehearsal.planner(settings.batches.batch);
  if (std::optional<Plan> plan = rehearsal.plan_within(planner, *settings.budget)) return *std::move(plan);
  throw BudgetTooSmall(rehearsal.refusal(planner, *settings.budget));
}

void plan_with_no_budget(const config::Config& config, const JobSettings& settings, JobPlan& result) {
  const Rehearsal rehearsal(config, settings, false);
  result.plan = rehearsal.planner(settings.batches.batch).as_is();
  result.report = rehearsal.report(result.plan);
  const Device device = settings.batches.device;
  result.fits =
      device.index() >= cuda_device_count() || result.plan.peak_reserved_bytes <= auto_budget(device);
}

bool has_an_old_runs_budget(const config::Config& config, const JobOptions& options) {
  if (options.resume.empty()) return false;
  io::Metadata metadata = training_state_metadata(options.resume);
  return metadata[budget_version_key] != budget_version &&
         config::Config::parse(metadata[saved_config_key]).get<std::string>("budget", "") ==
             config.get<std::string>("budget", "");
}

}  // namespace

void refit_old_budget(const config::Config& config, const JobOptions& options, JobSettings& settings) {
  const bool old_plan = settings.saved_plan && settings.saved_plan->stale;
  const bool inherited = (old_plan && config["budget"].is_null()) || has_an_old_runs_budget(config, options);
  if (!settings.budget || !(old_plan || inherited)) return;
  const auto needed = [&] {
    const Rehearsal rehearsal(config, settings, true);
    Planner planner = rehearsal.planner(settings.batches.batch);
    return rehearsal.min_budget(planner);
  };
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
  if (!settings.budget) return;
  plan_ = plan_or_refuse(config, settings);
  set_memory_budget(plan_->device, plan_->peak_reserved_bytes);
  set_memory_limit(plan_->device, settings.budget);
}

JobBudget::~JobBudget() {  // NOLINT(bugprone-exception-escape): ending a budget takes nothing
  if (plan_ && plan_->budget_bytes) set_memory_budget(plan_->device, std::nullopt);
}

JobPlan plan_job(const JobOptions& options) {
  const config::Config config = compose_job_config(options);
  const DryRun any_device;
  JobSettings settings(config, options);
  refit_old_budget(config, options, settings);
  JobPlan result{.config = resolve_job_config(config, settings), .budget_bytes = settings.budget};
  if (!settings.budget) plan_with_no_budget(config, settings, result);

  const Rehearsal rehearsal(config, settings, true);
  for (const Tensor& parameter : rehearsal.model().parameters()) result.parameters += parameter.numel();
  Planner planner = rehearsal.planner(settings.batches.batch);
  result.min_budget_bytes = rehearsal.min_budget(planner);
  if (!settings.budget) return result;

  result.fits = *settings.budget >= result.min_budget_bytes;
  if (!result.fits) result.refusal = rehearsal.refusal(planner, *settings.budget);
  result.plan = rehearsal.plan_within(planner, std::max(*settings.budget, result.min_budget_bytes)).value();
  result.report = rehearsal.report(result.plan);
  return result;
}

}  // namespace halftape::train
