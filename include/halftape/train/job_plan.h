#pragma once

#include <halftape/plan.h>
#include <halftape/train/job.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

struct JobPlan {
  /// Resolved.
  config::Config config = {};
  std::int64_t parameters = 0;
  /// In the budget. With none, in `auto_budget` if this machine has the device.
  bool fits = false;
  /// If nothing fits the budget, the plan for the smallest that works.
  Plan plan = {};
  DryRunReport report = {};
  std::optional<std::size_t> budget_bytes = {};
  std::size_t min_budget_bytes = 0;
  /// If the budget is too small.
  std::optional<BudgetTooSmall::Details> refusal = {};
  bool refused_for_accumulation = false;
  /// See `BudgetTooSmall::holders`.
  std::string holders = {};
  std::int64_t trained_parameters = 0;
};

/// What a `Job` would do with memory, for any device, from dry runs. It reads no weights, and the data only
/// if that decides a row's length.
JobPlan plan_job(const JobOptions& options);

struct LargestBatch {
  std::int64_t length = 0;
  /// 0 if not even one row fits.
  std::int64_t batch = 0;
};

/// Within the job's budget, for each of the lengths that its model has positions for.
std::vector<LargestBatch> largest_batches(const JobOptions& options,
                                          const std::vector<std::int64_t>& lengths);

/// A change that makes a job fit its budget.
struct Remedy {
  /// As the program takes it.
  std::string flags;
  std::size_t min_budget_bytes = 0;
  bool changes_losses = false;
};

/// Each change that is enough alone. If none is, the first few that are enough together, as one.
std::vector<Remedy> find_remedies(const JobOptions& options);

struct SweepOptions {
  /// By default the job's own if it names one, else fp32 and bf16.
  std::vector<std::string> precisions = {};
  /// By default the job's own, else six for each precision, from its smallest up. Each precision also gets a
  /// row with no budget.
  std::vector<std::size_t> budgets = {};
  /// Only predicts.
  bool dry = false;
};

struct SweepRow {
  JobPlan predicted;
  /// Nothing in a dry sweep, or if the row does not fit.
  std::optional<JobReport> measured = {};
};

/// Runs the job, saving nothing, for each precision and budget. `on_row` is told of each as it ends.
std::vector<SweepRow> sweep(const JobOptions& job, const SweepOptions& options = {},
                            const std::function<void(const SweepRow&)>& on_row = {});

/// Writes `sweep.csv`, the page `sweep.html`, its charts as `sweep.svg` and `timelines.svg`, and
/// `timeline.json` for Perfetto.
void save_sweep_report(const std::filesystem::path& folder, const std::vector<SweepRow>& rows);

}  // namespace halftape::train
#pragma GCC visibility pop
