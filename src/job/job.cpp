#include <halftape/timer.h>
#include <halftape/tracking.h>
#include <halftape/train/job.h>
#include <halftape/train/training_state.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/check.h"
#include "core/log.h"
#include "io/folder_update.h"
#include "job/parts.h"
#include "nn/evaluating.h"

namespace halftape::train {
namespace {

using config::Config;
using io::Path;

constexpr const char* fingerprint_key = "data_fingerprint";
/// The pool and cuBLASLt's choices settle in the first two steps.
constexpr std::int64_t warmup_steps = 2;

double median_after_warmup(std::vector<double> times) {
  times.erase(times.begin(), times.begin() + std::min<std::int64_t>(warmup_steps, std::ssize(times) - 1));
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

bool is_due(std::int64_t step, std::int64_t every) { return every > 0 && step % every == 0; }

bool is_same_folder(const Path& a, const Path& b) {
  std::error_code missing;
  return equivalent(a, b, missing);
}

JobSettings checked_settings(const Config& config, const JobOptions& options) {
  JobSettings settings(config);
  if (settings.out.empty() || options.overwrite || is_same_folder(settings.out, options.resume))
    return settings;
  for (const char* name : {"model.safetensors", "config.json"}) {
    check(!io::is_present(io::latest(settings.out, name)), settings.out, " already holds a ", name,
          "; use --resume to carry on, --overwrite to replace it, or another folder");
  }
  return settings;
}

/// With what this machine and working folder decided written out, so that it means the same elsewhere.
Config pinned(Config config, const JobSettings& settings) {
  for (const char* key : {"pretrained", "data", "val_data"}) {
    if (!config[key].is_null()) config.set(key, absolute(config.get<Path>(key)).string());
  }
  config.set("precision", precision_name(settings.precision));
  return config;
}

}  // namespace

struct Job::State {
  explicit State(const JobOptions& job_options)
      : options(job_options),
        recipe(compose_job_config(options)),
        settings(checked_settings(recipe, options)),
        data(settings.data.empty() ? TokenDataset::from_text(options.default_text, "the built-in text")
                                   : TokenDataset::from_file(settings.data)),
        val_data(settings.val_data.empty() ? std::nullopt
                                           : std::optional(TokenDataset::from_file(settings.val_data))),
        parts(recipe, settings) {
    recipe = pinned(recipe, settings);
    resolved = resolve_job_config(recipe);
    settings.batches.vocab = parts.model->config().vocab;
    data.check_fits(settings.batches, *settings.batches.vocab);
    if (val_data) val_data->check_fits({.length = settings.batches.length}, *settings.batches.vocab);
    if (!options.resume.empty())
      resume();
    else if (!settings.pretrained.empty())
      load_pretrained();
    if (settings.out.empty()) return;
    io::make_folders(settings.out);
    io::replace_file(settings.out / "resolved_config.yaml", resolved.to_yaml());
  }

  void load_pretrained() const {
    load_gpt2_weights(*parts.model, settings.pretrained);
    if (data.is_text() && *settings.batches.vocab > 256) {
      write_log(LogLevel::warning, concat(data.name(), " is read as bytes, which are not the tokens of ",
                                          settings.pretrained, "; tokenise it to a .bin file first"));
    }
  }

  void resume() const {
    // The config may ask for another rate than the one that was saved.
    const StateDict configured = filter_state_dict(parts.optimizer->state_dict(), "group");
    io::Metadata metadata = load_training_state(options.resume, *parts.model, *parts.trainer);
    for (std::size_t i = 0; i < configured.size(); ++i)
      parts.optimizer->set_lr(configured.at(concat(i, ".lr")).item<double>(), i);
    if (metadata[fingerprint_key] != data.fingerprint())
      write_log(LogLevel::warning,
                concat(data.name(), " is not the data that the run in ", options.resume, " had"));
  }

  std::optional<tracking::Run> start_tracking() const {
    if (settings.out.empty() || tracking::run_exists()) return std::nullopt;
    const bool starts_afresh = parts.trainer->steps() == 0 && !options.overwrite;
    return std::optional<tracking::Run>(
        std::in_place,
        std::vector{tracking::json_lines(settings.out / "metrics.jsonl"),
                    tracking::tensorboard(settings.out / "tensorboard")},
        tracking::RunOptions{starts_afresh ? std::nullopt : std::optional(parts.trainer->steps())});
  }

  std::vector<Batch> next_batches() const {
    const Timer timer("data");
    std::vector<Batch> batches;
    for (std::int64_t i = 0; i < settings.accumulate; ++i)
      batches.push_back(data.batch(parts.trainer->batches() + i, settings.batches));
    return batches;
  }

  /// Always on the same rows, from the start of the data.
  void validate(JobReport& report) const {
    if (!val_data) return;
    const std::int64_t rows = (val_data->size() - 1) / settings.batches.length;
    BatchOptions batches = settings.batches;
    batches.shuffle = false;
    batches.batch = std::min(batches.batch, rows);
    const std::int64_t count = std::min(settings.val_batches, rows / batches.batch);
    const nn::Evaluating evaluating(*parts.model);
    double loss = 0;
    for (std::int64_t i = 0; i < count; ++i)
      loss += parts.trainer->evaluate({val_data->batch(i, batches)}) / static_cast<double>(count);
    report.val_losses.emplace_back(parts.trainer->steps(), loss);
    tracking::log(parts.trainer->steps(), {{"val_loss", loss}});
  }

  void save() const {
    if (settings.out.empty()) return;
    const Timer timer("save");
    save_training_state(
        settings.out, *parts.model, *parts.trainer,
        {{{saved_config_key, recipe.to_yaml()}, {fingerprint_key, data.fingerprint()}}, tokenizer_folder()});
  }

  /// The folder that the model came from may be gone by now.
  Path tokenizer_folder() const {
    const Path& source = options.resume.empty() ? settings.pretrained : options.resume;
    if (source.empty()) return {};
    for (const Path& folder : {source, settings.out}) {
      if (io::is_present(io::latest(folder, "config.json"))) return folder;
    }
    return {};
  }

  /// A full disk may have room again by the next save, so it does not end the run.
  void try_save() const try { save(); } catch (const Error& error) {
    write_log(LogLevel::warning, concat("step ", parts.trainer->steps(), " was not saved: ", error.what()));
  }

  JobOptions options;
  Config recipe;
  Config resolved;
  JobSettings settings;
  TokenDataset data;
  std::optional<TokenDataset> val_data;
  JobParts parts;
};

Job::Job(const JobOptions& options) : state_(std::make_unique<State>(options)) {}
Job::Job(Job&& other) noexcept = default;
Job& Job::operator=(Job&& other) noexcept = default;
Job::~Job() = default;

const Config& Job::config() const { return state_->resolved; }
Gpt& Job::model() const { return *state_->parts.model; }
Trainer& Job::trainer() const { return *state_->parts.trainer; }
const TokenDataset& Job::data() const { return state_->data; }
Device Job::device() const { return state_->settings.batches.device; }

JobReport Job::run(const std::function<bool(const StepReport&)>& keep_going) {
  const JobSettings& settings = state_->settings;
  const std::optional<tracking::Run> tracked = state_->start_tracking();
  JobReport report{.resumed_after = trainer().steps()};
  std::vector<double> step_ms;
  reset_peak_memory(device());
  while (trainer().steps() < settings.steps) {
    const auto start = std::chrono::steady_clock::now();
    const StepReport step = trainer().step(state_->next_batches());
    step_ms.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    report.losses.push_back(step.loss);
    if ((keep_going && !keep_going(step)) || trainer().steps() == settings.steps) break;
    if (is_due(trainer().steps(), settings.val_every)) state_->validate(report);
    // Weights that give no finite loss must not replace ones that did.
    if (is_due(trainer().steps(), settings.save_every) && std::isfinite(step.loss)) state_->try_save();
  }
  report.memory = memory_stats(device());

  if (!step_ms.empty()) {
    check(std::isfinite(report.losses.back()),
          "training diverged: the last loss is not finite; try a lower learning rate");
    report.step_ms = median_after_warmup(step_ms);
    const auto tokens =
        static_cast<double>(settings.batches.batch * settings.batches.length * settings.accumulate);
    report.tokens_per_s = 1000 * tokens / report.step_ms;
  }
  if (!step_ms.empty() || !is_same_folder(settings.out, state_->options.resume)) state_->save();
  if (trainer().steps() >= settings.steps) state_->validate(report);
  return report;
}

}  // namespace halftape::train
