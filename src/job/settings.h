#pragma once

#include <halftape/train/job.h>

#include <chrono>

#include "models/source.h"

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

/// The target of a model that its folder's config.json describes. A GPT's shape is in the job's config.
inline constexpr const char* folder_model_target = "halftape.train.LanguageModel";
inline bool is_built_from_folder(const config::Config& config) {
  return config.get<std::string>("model._target_", "") == folder_model_target;
}

/// A job config's plain values, checked. Paths are empty where it has none.
struct JobSettings {
  JobSettings(const config::Config& config, const JobOptions& options);

  /// Whether only an adapter is trained.
  bool adapts() const { return lora || !source.adapter.empty(); }
  /// Where the tokenizer would be.
  std::filesystem::path text_folder() const { return train::text_folder(model_folder, adapter_folder); }

  /// Null for a job on its own.
  std::shared_ptr<dist::Group> group;

  ModelSource source;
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
  std::optional<std::size_t> host_budget;
  bool cuda_graph;
  std::int64_t steps;
  std::int64_t accumulate;
  std::int64_t val_every;
  /// The most in a validation, over all ranks.
  std::int64_t val_rows;
  std::int64_t save_every;
  /// Of those that are trained.
  DType weights = DType::f32;
  bool update_in_backward = false;
  /// False for a job on its own.
  bool shard = false;
  ComputeOptions compute;

  /// Where the model's and the adapter's files are now: after a resume, one of them is the run's folder.
  std::filesystem::path model_folder;
  std::filesystem::path adapter_folder;
  bool from_scratch = false;
  /// For a new adapter.
  std::optional<LoraOptions> lora;
  Quantization quantize = Quantization::none;
  /// Whether text goes through the folder's tokenizer if it has one, and whether the data is records.
  bool tokenizes = false;
  bool packs = false;
  /// What a chat template takes for today.
  std::chrono::sys_days date;
  double val_split = 0;
  bool val_at_start = false;
  bool keep_best = false;
  /// They decide `steps`, once the data is known.
  std::optional<double> epochs;

 private:
  void read_update(const config::Config& config);
  void read_model(const config::Config& config, const JobOptions& options);
  void read_data(const config::Config& config);
};

/// With `~/` expanded. Empty for null.
std::filesystem::path path_at(const config::Config& part);
ModelSource source_in(const config::Config& config, const JobOptions& options);
std::int64_t default_val_rows(const config::Config& config);
/// How many micro-batches draw their rows as one.
std::int64_t drawn_together(const config::Config& config);

/// With what this machine and working folder decided written out, so that it means the same elsewhere.
config::Config pinned(config::Config config, const JobSettings& settings);
/// That, resolved, and without the keys of the user's own, which nothing reads any more.
config::Config resolve_job_config(const config::Config& config, const JobSettings& settings);

}  // namespace halftape::train
