#include <halftape/train/job_plan.h>

#include <algorithm>

#include "core/check.h"
#include "core/shape.h"

namespace halftape::train {
namespace {

/// Closer together at the low end, where the curve bends.
std::vector<std::size_t> spread_budgets(const JobPlan& unplanned) {
  const std::size_t least = unplanned.min_budget_bytes;
  const std::size_t range = std::max(unplanned.plan.peak_bytes, least) - least;
  const std::size_t unit = range >= 64 * MiB ? MiB : KiB;
  std::vector<std::size_t> budgets;
  for (const std::size_t percent : {80, 60, 40, 25, 10, 0})
    budgets.push_back(round_up(least + range / 100 * percent, unit));
  budgets.erase(std::unique(budgets.begin(), budgets.end()), budgets.end());
  return budgets;
}

}  // namespace

std::vector<SweepRow> sweep(const JobOptions& job, const SweepOptions& options,
                            const std::function<void(const SweepRow&)>& on_row) {
  check(job.resume.empty(), "sweep: it runs from the start, so it cannot resume");
  const config::Config given = compose_job_config(job);
  check(given["recompute"].is_null() && given["plan"].is_null(),
        "sweep: the planner chooses what to recompute, so set neither recompute nor plan");
  std::vector<std::string> precisions = options.precisions;
  if (precisions.empty() && !given["precision"].is_null()) precisions = {given.get<std::string>("precision")};
  if (precisions.empty()) precisions = {"fp32", "bf16"};
  JobOptions each = job;
  for (const char* key : {"out", "val_data", "val_split"}) each.settings.set(key, std::nullopt);
  each.settings.set("save_every", 0);
  each.settings.set("keep_best", false);

  std::vector<SweepRow> rows;
  const auto add_row = [&](const config::Config& budget) {
    each.settings.set("budget", budget);
    SweepRow& row = rows.emplace_back(SweepRow{plan_job(each)});
    if (!options.dry && row.predicted.fits) row.measured = Job(each).run();
    // Or the next row would start with this one's cache.
    if (!options.dry) empty_cache(row.predicted.plan.device);
    if (on_row) on_row(row);
  };
  for (const std::string& precision : precisions) {
    each.settings.set("precision", precision);
    add_row(std::nullopt);
    if (options.budgets.empty() && !given["budget"].is_null()) {
      add_row(given["budget"]);
      continue;
    }
    for (const std::size_t budget :
         options.budgets.empty() ? spread_budgets(rows.back().predicted) : options.budgets)
      add_row(budget);
  }
  return rows;
}

}  // namespace halftape::train
