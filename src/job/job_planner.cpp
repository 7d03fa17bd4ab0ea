#include "job/job_planner.h"

#include "job/rehearsal.h"
#include "plan/largest_batch.h"

namespace halftape::train {

JobPlanner::JobPlanner(const config::Config& config, JobSettings settings)
    : config_(config), settings_(std::move(settings)) {}

JobPlanner JobPlanner::with_rows(std::int64_t batch, std::int64_t length) const {
  JobPlanner other = *this;
  other.settings_.batches.batch = batch;
  other.settings_.batches.length = length;
  return other;
}

HomesSearch JobPlanner::search() const {
  MovableBytes movable = movable_bytes(Rehearsal(config_, settings_, {}).model());
  // Ranks combine gradients at lasting addresses.
  if (settings_.group) movable.trained = movable.state = 0;
  if (settings_.shard) movable = {};
  const auto with_planner = [this](const Homes& homes, bool offload,
                                   const std::function<void(Planner&)>& use) {
    const Rehearsal rehearsal(config_, settings_, homes);
    Planner planner = rehearsal.planner(offload);
    use(planner);
  };
  return {with_planner, settings_.batches.device, movable, settings_.offload, settings_.host_budget};
}

HomesSearch::Result JobPlanner::run(std::optional<std::size_t> budget, bool wants_least) const {
  if (!is_by_hand()) return search().run(budget, wants_least);
  const Homes homes = settings_.saved_plan ? settings_.saved_plan->homes : Homes();
  const Rehearsal rehearsal(config_, settings_, homes);
  Plan plan = rehearsal.planner(settings_.offload).as_is(budget.value_or(0));
  plan.homes = homes;
  HomesSearch::Result result{plan.peak_reserved_bytes <= budget ? std::optional(plan) : std::nullopt, plan};
  result.least->budget_bytes = plan.peak_reserved_bytes;
  return result;
}

std::int64_t JobPlanner::largest_batch_within(std::size_t budget, const Plan& least,
                                              std::int64_t too_large) const {
  const auto with_batch = [&](std::int64_t batch) { return with_rows(batch, settings_.batches.length); };
  // One schedule takes a few dry steps to try, and a search dozens. So the search only corrects its answer.
  const auto fits_alike = [&](std::int64_t batch) {
    const JobPlanner other = with_batch(batch);
    const Rehearsal rehearsal(config_, other.settings_, least.homes);
    apply_schedule(rehearsal.model(), least);
    const DryRunReport report = dry_run(rehearsal.step(), {.device = least.device, .under_budget = true});
    return report.peak_reserved_bytes <= budget &&
           report.peak_host_bytes <= settings_.host_budget.value_or(SIZE_MAX);
  };
  const auto fits = [&](std::int64_t batch) { return with_batch(batch).min_budget() <= budget; };
  std::int64_t batch = largest_batch(too_large, fits_alike);
  if (batch > 0 && !fits(batch)) return largest_batch(batch, fits);
  return batch + largest_batch(too_large - batch, [&](std::int64_t more) { return fits(batch + more); });
}

BudgetTooSmall JobPlanner::refusal(std::size_t budget, const Plan& least) const {
  JobPlanner unaided = *this;
  unaided.settings_.recompute.reset();
  unaided.settings_.saved_plan.reset();
  JobPlanner one_pass = *this;
  one_pass.settings_.accumulate = 1;
  const BudgetTooSmall::Details details{budget, least.budget_bytes.value(),
                                        largest_batch_within(budget, least, settings_.batches.batch),
                                        is_by_hand() ? std::optional(unaided.min_budget()) : std::nullopt};
  const bool due_to_accumulation = settings_.accumulate > 1 && one_pass.min_budget() <= budget;
  const Rehearsal rehearsal(config_, settings_, least.homes);
  Plan schedule = least;
  schedule.homes = {};
  return {details, due_to_accumulation, rehearsal.planner(settings_.offload).describe_peak(schedule)};
}

}  // namespace halftape::train
