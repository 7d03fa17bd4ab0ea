#include <halftape/train/job_plan.h>

#include <algorithm>

#include "core/check.h"
#include "job/data.h"
#include "job/job_planner.h"

namespace halftape::train {
namespace {

using config::Config;

struct JobChange {
  std::string flags;
  /// For the config.
  std::string yaml;
  bool changes_losses = true;
};

/// Those that apply to the job, the mildest first.
std::vector<JobChange> changes_for(const Config& config, const JobSettings& settings) {
  std::vector<JobChange> changes;
  const auto add_if = [&](bool applies, const JobChange& change) {
    if (applies) changes.push_back(change);
  };
  const BatchOptions& rows = settings.batches;
  add_if(settings.recompute || settings.saved_plan,
         {"no --recompute or --plan", "{recompute: null, plan: null}", false});
  add_if(!settings.offload, {"--offload", "offload: true", false});
  add_if(settings.host_budget && rows.device.is_cuda(), {"--host-budget 1TiB", "host_budget: 1TiB", false});
  add_if(settings.group && !settings.shard, {"--shard", "shard: true"});
  const std::int64_t step_rows = rows.batch * settings.accumulate;
  add_if(rows.batch > 1,
         {concat("--batch 1 --accumulate ", step_rows), concat("{batch: 1, accumulate: ", step_rows, "}")});
  add_if(config.get<std::string>("optimizer.state_dtype", "") != "8bit",
         {"--optimizer-state 8bit", "optimizer: {state_dtype: 8bit}"});
  add_if(!settings.adapts() && settings.weights == DType::f32, {"--weights bf16", "weights: bf16"});
  add_if(!settings.adapts() && !settings.update_in_backward,
         {"--update-in-backward --clip 0", "{update_in_backward: true, optimizer: {max_grad_norm: 0}}"});
  add_if(!settings.adapts() && !settings.from_scratch, {"--lora 8", "lora: {rank: 8}"});
  add_if(settings.quantize == Quantization::none && !settings.from_scratch,
         {"--quantize nf4", "quantize: nf4"});
  add_if(rows.length > 1, {concat("--seq ", rows.length / 2), concat("seq: ", rows.length / 2)});
  return changes;
}

/// Nothing if the job cannot be run that way.
std::optional<std::size_t> least_budget_of(const JobOptions& options) try {
  Config config = compose_job_config(options);
  JobSettings settings(config, options);
  choose_row_length(config, settings);
  return JobPlanner(config, settings).min_budget();
} catch (const Error&) {
  return std::nullopt;
}

JobOptions changed(JobOptions options, const JobChange& change) {
  options.settings.merge(Config::parse(change.yaml));
  return options;
}

}  // namespace

std::vector<Remedy> find_remedies(const JobOptions& options) {
  Config config = compose_job_config(options);
  const DryRun any_device;
  JobSettings settings(config, options);
  check(settings.budget.has_value(), "find_remedies: the job has no budget");
  choose_row_length(config, settings);
  JobOptions given = options;
  given.settings.set("seq", settings.batches.length);  // So that the data is not read again.
  const std::vector<JobChange> changes = changes_for(config, settings);

  std::vector<Remedy> remedies;
  for (const JobChange& change : changes) {
    if (const auto least = least_budget_of(changed(given, change)); least && least <= settings.budget)
      remedies.push_back({change.flags, *least, change.changes_losses});
  }
  if (!remedies.empty()) return remedies;

  Remedy together{"", least_budget_of(given).value_or(SIZE_MAX)};
  for (const JobChange& change : changes) {
    const auto least = least_budget_of(changed(given, change));
    if (!least || *least > together.min_budget_bytes - together.min_budget_bytes / 20) continue;
    given = changed(given, change);
    together = {concat(together.flags, together.flags.empty() ? "" : " ", change.flags), *least,
                together.changes_losses || change.changes_losses};
    if (least <= settings.budget) return {together};
  }
  return {};
}

}  // namespace halftape::train
