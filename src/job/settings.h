#pragma once

#include <halftape/train/job.h>

namespace halftape::train {

/// The key, in a training state's metadata, of the config that the job had.
inline constexpr const char* saved_config_key = "config";
/// The key of the version under which its budget was last found to be enough. It rises whenever a step comes
/// to take other bytes. Version 1 wrote none.
inline constexpr const char* budget_version_key = "budget_version";
inline constexpr const char* budget_version = "3";
/// A run keeps a copy of its plan file.
inline constexpr const char* saved_plan_name = "plan.json";

/// As a config spells it.
inline const char* precision_name(DType dtype) {
  return dtype == DType::f32 ? "fp32" : dtype == DType::f16 ? "fp16" : "bf16";
}

/// A job config's plain values, checked. Paths are empty where it has none.
struct JobSettings {
  JobSettings(const config::Config& config, const JobOptions& options);

  /// Null for a job on its own.
  std::shared_ptr<dist::Group> group;

  std::filesystem::path pretrained;
  std::filesystem::path data;
  std::filesystem::path val_data;
  std::filesystem::path out;
  BatchOptions batches;
  DType precision;
  /// Nothing leaves it to the planner, if there is a budget.
  std::optional<double> recompute;
  std::filesystem::path plan_file;
  std::optional<Plan> saved_plan;
  /// The saved plan's, unless the config has its own.
  std::optional<std::size_t> budget;
  /// It is more than the config says: see `refit_old_budget`.
  bool budget_was_raised = false;
  bool offload;
  bool cuda_graph;
  std::int64_t steps;
  std::int64_t accumulate;
  std::int64_t val_every;
  /// The most in a validation, over all ranks.
  std::int64_t val_rows;
  std::int64_t save_every;
};

std::int64_t default_val_rows(const config::Config& config);
/// How many micro-batches draw their rows as one.
std::int64_t drawn_together(const config::Config& config);

/// With what this machine and working folder decided written out, so that it means the same elsewhere.
config::Config pinned(config::Config config, const JobSettings& settings);
/// That, resolved, and without the keys of the user's own, which nothing reads any more.
config::Config resolve_job_config(const config::Config& config, const JobSettings& settings);

}  // namespace halftape::train
