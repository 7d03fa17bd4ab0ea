#pragma once

#include <halftape/config/config.h>
#include <halftape/io/hub.h>
#include <halftape/memory.h>
#include <halftape/plan.h>
#include <halftape/train/gpt.h>
#include <halftape/train/records.h>
#include <halftape/train/trainer.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

/// Where a job's config comes from. Each of the first four goes on top of those before, and all on the
/// defaults.
struct JobOptions {
  /// A folder that a job saved to. This one carries on from there, and saves there unless `out` is set anew.
  std::filesystem::path resume = {};
  std::filesystem::path config_file = {};
  /// See `Config::apply_override`.
  std::vector<std::string> overrides = {};
  config::Config settings = {};

  /// Whether `out` may hold another model, which is then lost.
  bool overwrite = false;
  /// What to train on when the config names no data.
  std::string default_text = {};
  /// For a data-parallel job, in which every rank makes the same calls. `batch` is then each rank's share,
  /// `auto` and `cuda` mean its local GPU, and only rank 0 saves.
  std::shared_ptr<dist::Group> group = nullptr;
  /// What a null `cuda_graph` means. It is off here because CUDA fails a capture when another thread of the
  /// host waits for the whole device; the program turns it on.
  bool cuda_graph = false;
  /// Told as a model from the hub arrives.
  decltype(io::HubOptions::progress) on_download = {};
};

/// The whole config, with its interpolations unresolved. An unknown key is an error.
config::Config compose_job_config(const JobOptions& options);
/// The folder or the hub's name of a job's pretrained model, or else its preset.
std::string model_name(const config::Config& job_config);

struct JobReport {
  /// How many steps had been taken before this run.
  std::int64_t resumed_after = 0;
  /// One for each step of this run.
  std::vector<float> losses = {};
  /// Steps and their validation losses.
  std::vector<std::pair<std::int64_t, double>> val_losses = {};
  /// From the median step after the first two.
  double step_ms = 0;
  double tokens_per_s = 0;
  MemoryStats memory = {};
  /// With `keep_best`: the step and the validation loss of the model that `out` holds.
  std::optional<std::pair<std::int64_t, double>> best = {};
  /// The quickest and the slowest of the steps that `step_ms` is the median of.
  double least_step_ms = 0;
  double most_step_ms = 0;
};

/// A language model's training run as `halftape train` makes it: built from a config, validated, tracked and
/// saved.
class Job {
 public:
  /// Whatever is wrong with the config, the data, the folders or the budget is an error here, before
  /// training.
  explicit Job(const JobOptions& options);
  Job(Job&& other) noexcept;
  Job& operator=(Job&& other) noexcept;
  ~Job();

  /// Takes the remaining steps, or those until `keep_going` returns false on any rank, then saves if there is
  /// an `out`.
  JobReport run(const std::function<bool(const StepReport&)>& keep_going = {},
                const std::function<void(std::int64_t step, double loss)>& on_validation = {});

  /// Resolved.
  const config::Config& config() const;
  LanguageModel& language_model() const;
  /// The same, or an error if it is of another family.
  Gpt& model() const;
  Trainer& trainer() const;
  /// An error if the data is records.
  const TokenDataset& data() const;
  /// Nothing unless the data is records.
  std::optional<PackingReport> packing() const;
  /// The data's name and size, in one line.
  std::string describe_data() const;
  /// How many times the steps so far have gone through the data.
  double epochs() const;
  /// The data's opening or a question from it, and what the model makes of that. Empty for a token file with
  /// no tokenizer. A byte-level model's text may not be UTF-8. With shards, call it inside
  /// `dist::on_first_rank`.
  std::string sample() const;
  Device device() const;
  /// With a budget or a plan file.
  const std::optional<Plan>& plan() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace halftape::train
#pragma GCC visibility pop
