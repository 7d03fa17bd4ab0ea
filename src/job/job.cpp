#include <halftape/factories.h>
#include <halftape/timer.h>
#include <halftape/train/job.h>
#include <halftape/train/training_state.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/log.h"
#include "core/shape.h"
#include "core/text.h"
#include "io/folder_update.h"
#include "io/json.h"
#include "job/budget.h"
#include "job/out_folder.h"
#include "job/parts.h"
#include "nn/evaluating.h"
#include "train/hugging_face.h"

namespace halftape::train {
namespace {

using config::Config;
using io::Path;

constexpr const char* fingerprint_key = "data_fingerprint";
constexpr const char* ranks_key = "ranks";
/// The pool and cuBLASLt's choices settle in the first two steps.
constexpr std::int64_t warmup_steps = 2;

double median_after_warmup(std::vector<double> times) {
  times.erase(times.begin(), times.begin() + std::min<std::int64_t>(warmup_steps, std::ssize(times) - 1));
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

bool is_due(std::int64_t step, std::int64_t every) { return every > 0 && step % every == 0; }

/// What is quick to refuse is refused before the model is planned or built.
JobSettings checked_settings(const Config& config, const JobOptions& options) {
  JobSettings settings(config, options);
  OutFolder::check_free(settings.out, options);
  if (options.resume.empty() && !settings.pretrained.empty()) check_gpt2_folder(settings.pretrained);
  refit_old_budget(config, options, settings);
  return settings;
}

}  // namespace

struct Job::State {
  explicit State(const JobOptions& options)
      : composed(compose_job_config(options)),
        settings(checked_settings(composed, options)),
        resolved(resolve_job_config(composed, settings)),
        data(settings.data.empty() ? TokenDataset::from_text(options.default_text, "the built-in text")
                                   : TokenDataset::from_file(settings.data)),
        val_data(settings.val_data.empty() ? std::nullopt
                                           : std::optional(TokenDataset::from_file(settings.val_data))),
        budget(composed, settings),
        parts(composed, settings) {
    if (budget.plan()) apply_schedule(*parts.model, *budget.plan());
    files[resolved_config_name] = resolved.to_yaml();
    if (!settings.plan_file.empty())
      files[saved_plan_name] = io::read_file(settings.plan_file, io::max_json_bytes);
    settings.batches.vocab = parts.model->config().vocab;
    data.check_fits(settings.batches, *settings.batches.vocab);
    if (val_data) val_data->check_fits({.length = settings.batches.length}, *settings.batches.vocab);
    if (!options.resume.empty())
      resume(options.resume);
    else if (!settings.pretrained.empty())
      load_pretrained();
    if (settings.group && !source_of(options).empty())
      broadcast(*settings.group, parts.model->parameters(), "the loaded weights");
    empty_cache(settings.batches.device);  // The steps start from what a plan assumes.
    if (!settings.out.empty()) out.emplace(settings.out, source_of(options), options, resolved);
  }

  /// Where the weights come from. Empty for random ones.
  Path source_of(const JobOptions& options) const {
    return options.resume.empty() ? settings.pretrained : options.resume;
  }

  double sum_over_ranks(double value, const char* name) const {
    return settings.group ? all_sum(*settings.group, full({}, value, {DType::f64}), name).item<double>()
                          : value;
  }

  void load_pretrained() {
    load_gpt2_weights(*parts.model, settings.pretrained);
    if (data.is_text() && *settings.batches.vocab > 256) {
      write_log(LogLevel::warning, concat(data.name(), " is read as bytes, which are not the tokens of ",
                                          settings.pretrained, "; tokenise it to a .bin file first"));
    }
  }

  void resume(const Path& folder) {
    const StateDict configured = filter_state_dict(parts.trainer->state_dict(), "optimizer.group");
    io::Metadata metadata = load_training_state(folder, *parts.model, *parts.trainer);
    if (metadata[fingerprint_key] != data.fingerprint())
      write_log(LogLevel::warning, concat(data.name(), " is not the data that the run in ", folder, " had"));

    // The config may ask for another rate than was saved, or for batches of another size.
    StateDict state = parts.trainer->state_dict();
    for (const auto& [key, rate] : configured) state["optimizer.group." + key] = rate;
    const Config saved = Config::parse(metadata[saved_config_key]);
    if (settings.batches.shuffle) {
      const std::int64_t draws =
          ceil_div(parts.trainer->batches(), saved.contains("draw_by") ? drawn_together(saved) : 1);
      state["batches"].fill_(draws * settings.batches.accumulate);
    } else {
      const Shape tokens{parts.trainer->batches(),
                         parse_number<std::int64_t>(metadata[ranks_key]).value_or(1),
                         saved.get<std::int64_t>("batch"), saved.get<std::int64_t>("seq")};
      const BatchOptions& now = settings.batches;
      state["batches"].fill_(ceil_div(tokens.numel(), now.ranks * now.batch * now.length));
    }
    parts.trainer->load_state_dict(state);
  }

  std::vector<Batch> next_batches() const {
    const Timer timer("data");
    std::vector<Batch> batches;
    for (std::int64_t i = 0; i < settings.accumulate; ++i)
      batches.push_back(data.batch(parts.trainer->batches() + i, settings.batches));
    return batches;
  }

  /// On the first rows of the data, so always on the same ones. If `shared`, the ranks take batches in turns.
  double loss_on(const TokenDataset& tokens, std::int64_t batch, std::int64_t most_rows, bool shared) const {
    BatchOptions batches = settings.batches;
    const std::int64_t rows = std::min(most_rows, (tokens.size() - 1) / batches.length);
    const std::int64_t ranks = shared ? batches.ranks : 1;
    const nn::Evaluating evaluating(*parts.model);
    double total = 0;
    for (std::int64_t first = batches.rank % ranks * batch; first < rows; first += ranks * batch) {
      batches.batch = std::min(batch, rows - first);
      total +=
          parts.trainer->evaluate({tokens.rows_from(first, batches)}) * static_cast<double>(batches.batch);
    }
    return (shared ? sum_over_ranks(total, "the validation loss") : total) / static_cast<double>(rows);
  }

  void validate(JobReport& report) const {
    if (!val_data) return;
    const double loss = loss_on(*val_data, settings.batches.batch, settings.val_rows, true);
    report.val_losses.emplace_back(parts.trainer->steps(), loss);
    tracking::log(parts.trainer->steps(), {{"val_loss", loss}});
  }

  /// Weights that the last update ruined must not replace good ones.
  void check_worth_saving() const {
    check(std::isfinite(loss_on(data, 1, 1, false)),
          "training diverged: the weights give no finite loss; try a lower learning rate");
  }

  void save_to(const Path& folder) {
    const Timer timer("save");
    out->save(folder, *parts.model, *parts.trainer,
              {{{saved_config_key, pinned(composed, settings).to_yaml()},
                {fingerprint_key, data.fingerprint()},
                {ranks_key, concat(settings.batches.ranks)},
                {budget_version_key, settings.budget_was_raised ? "1" : budget_version}},
               files});
  }

  /// A full disk may have room again by the next save, so it does not end the run.
  void save_on_the_way() try {
    check_worth_saving();
    save_to(out->path());
  } catch (const Error& error) {
    write_log(LogLevel::warning, concat("step ", parts.trainer->steps(), " was not saved: ", error.what()));
  }

  /// There will be no next save, so if this one fails it tries the temporary folder.
  void save_at_the_end() {
    check_worth_saving();
    try {
      save_to(out->path());
    } catch (const Error& error) {
      std::error_code ignored;
      const Path rescue =
          std::filesystem::temp_directory_path(ignored) / concat("halftape-rescue-", getpid());
      try {
        save_to(rescue);
      } catch (const Error&) {
        remove(rescue, ignored);
        fail(error.what());
      }
      fail(error.what(), "; the run was saved in ", rescue, " instead");
    }
  }

  Config composed;
  JobSettings settings;
  Config resolved;
  TokenDataset data;
  std::optional<TokenDataset> val_data;
  JobBudget budget;
  JobParts parts;
  /// Saved with the state.
  std::map<std::string, std::string> files;
  std::optional<OutFolder> out;
};

Job::Job(const JobOptions& options) {
  // A run that was killed as it saved may have nothing left to do, and so no later save to finish the move.
  try {
    if (!options.resume.empty()) io::finish_update(options.resume);
  } catch (const Error& error) {
    write_log(LogLevel::warning,
              concat("the last save in ", options.resume,
                     " cannot be moved into place, so other tools will read the one before: ", error.what()));
  }
  const io::FolderReading reading(options.resume);
  state_ = std::make_unique<State>(options);
}

Job::Job(Job&& other) noexcept = default;
Job& Job::operator=(Job&& other) noexcept = default;
Job::~Job() = default;

const Config& Job::config() const { return state_->resolved; }
Gpt& Job::model() const { return *state_->parts.model; }
Trainer& Job::trainer() const { return *state_->parts.trainer; }
const TokenDataset& Job::data() const { return state_->data; }
Device Job::device() const { return state_->settings.batches.device; }
const std::optional<Plan>& Job::plan() const { return state_->budget.plan(); }

JobReport Job::run(const std::function<bool(const StepReport&)>& keep_going) {
  const JobSettings& settings = state_->settings;
  const std::optional<OutFolder>& out = state_->out;
  const std::optional<tracking::Run> tracked = out ? out->track(trainer().steps()) : std::nullopt;
  JobReport report{.resumed_after = trainer().steps()};
  std::vector<double> step_ms;
  reset_peak_memory(device());
  while (trainer().steps() < settings.steps) {
    const auto start = std::chrono::steady_clock::now();
    const StepReport step = trainer().step(state_->next_batches());
    step_ms.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    report.losses.push_back(step.loss);
    if (state_->sum_over_ranks(keep_going && !keep_going(step) ? 1 : 0, "the wishes to stop") > 0 ||
        trainer().steps() == settings.steps)
      break;
    if (is_due(trainer().steps(), settings.val_every)) state_->validate(report);
    if (out && is_due(trainer().steps(), settings.save_every)) state_->save_on_the_way();
  }
  report.memory = memory_stats(device());

  if (!step_ms.empty()) {
    check(std::isfinite(report.losses.back()),
          "training diverged: the last loss is not finite; try a lower learning rate");
    report.step_ms = median_after_warmup(step_ms);
    const auto tokens = static_cast<double>(settings.batches.ranks * settings.batches.batch *
                                            settings.batches.length * settings.accumulate);
    report.tokens_per_s = 1000 * tokens / report.step_ms;
  }
  if (out && (!step_ms.empty() || !out->is_resumed())) state_->save_at_the_end();
  if (trainer().steps() >= settings.steps) state_->validate(report);
  return report;
}

}  // namespace halftape::train
