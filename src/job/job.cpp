#include <halftape/autocast.h>
#include <halftape/factories.h>
#include <halftape/timer.h>
#include <halftape/train/job.h>
#include <halftape/train/training_state.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "array/backing_file.h"
#include "config/refuse.h"
#include "core/log.h"
#include "core/shape.h"
#include "core/text.h"
#include "io/crc32c.h"
#include "io/folder_update.h"
#include "io/json.h"
#include "job/budget.h"
#include "job/data.h"
#include "job/out_folder.h"
#include "job/parts.h"
#include "models/companions.h"
#include "models/hugging_face.h"
#include "models/peft.h"
#include "nn/evaluating.h"

namespace halftape::train {
namespace {

using config::Config;
using io::Path;
/// A step and its loss.
using Validation = std::pair<std::int64_t, double>;

constexpr const char* fingerprint_key = "data_fingerprint";
constexpr const char* ranks_key = "ranks";
constexpr const char* base_fingerprint_key = "base_fingerprint";
constexpr const char* best_key = "best";
constexpr const char* progress_key = "progress";
/// The pool and cuBLASLt's choices settle in the first two steps.
constexpr std::int64_t warmup_steps = 2;

void summarize_times(std::vector<double> times, JobReport& report) {
  times.erase(times.begin(), times.begin() + std::min<std::int64_t>(warmup_steps, std::ssize(times) - 1));
  std::ranges::sort(times);
  report.step_ms = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
  report.least_step_ms = times.front();
  report.most_step_ms = times.back();
}

bool is_due(std::int64_t step, std::int64_t every) { return every > 0 && step % every == 0; }

/// Ranks that share shards must follow one plan, so each takes the least of their limits.
void agree_on_limits(JobSettings& settings) {
  dist::Group& group = *settings.group;
  const auto least_of_all = [&](std::size_t own) {
    std::vector<std::int64_t> limits(group.place().size);
    limits[group.place().rank] = static_cast<std::int64_t>(std::min<std::size_t>(own, INT64_MAX));
    const Tensor all = from_vector(limits, {std::ssize(limits)}, {.device = settings.batches.device});
    return static_cast<std::size_t>(min(all_sum(group, all, "the ranks' budgets")).item<std::int64_t>());
  };
  if (!settings.budget) return;
  settings.budget = least_of_all(*settings.budget);
  settings.host_budget = least_of_all(settings.host_budget.value_or(auto_budget(Device::cpu())));
  empty_cache(settings.batches.device);
}

/// What is quick to refuse is refused before the model is planned or built.
JobSettings checked_settings(const Config& config, const JobOptions& options) {
  JobSettings settings(config, options);
  OutFolder::check_free(settings.out, options);
  if (settings.adapts() && is_same_folder(settings.out, settings.model_folder))
    refuse_at(config["out"], "that folder holds the adapter's base model; choose another");
  const bool reads_weights = settings.adapts() || (options.resume.empty() && !settings.from_scratch);
  if (reads_weights) {
    check_model_folder(settings.source.model_folder(io::HubFiles::weights));
    // No shape would show it.
    if (is_built_from_folder(config) && !config["model.heads"].is_null())
      refuse_at(config["model.heads"],
                "the weights are for the folder's own heads; --from-scratch takes others");
  } else if (options.resume.empty() && settings.tokenizes) {
    settings.source.model_folder(io::HubFiles::tokenizer);
  }
  if (settings.shard) agree_on_limits(settings);
  return settings;
}

/// From the first values of each frozen weight: enough to notice that another model has taken its place.
std::string frozen_fingerprint(const nn::Module& model) {
  std::uint32_t crc = 0;
  for (const Tensor& parameter : model.parameters()) {
    if (parameter.requires_grad()) continue;
    const std::vector<float> values = slice(flatten(parameter), 0, 0, 64).to_vector<float>();
    crc = io::crc32c({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}, crc);
  }
  return concat(std::hex, crc);
}

}  // namespace

struct Job::State {
  explicit State(const JobOptions& options)
      : composed(compose_job_config(options)),
        settings(checked_settings(composed, options)),
        data(settings, options.default_text),
        resolved(settled_config(options)),
        budget(composed, settings),
        parts(composed, settings, budget.plan() ? budget.plan()->homes : Homes()) {
    if (budget.plan()) apply_schedule(*parts.model, *budget.plan());
    files[resolved_config_name] = resolved.to_yaml();
    if (!settings.plan_file.empty())
      files[saved_plan_name] = io::read_file(settings.plan_file, io::max_json_bytes);
    const bool resumes = !options.resume.empty();
    if (settings.adapts() || (!resumes && !settings.from_scratch)) load_pretrained(resumes);
    if (resumes) resume(options.resume);
    if (settings.group && (resumes || !settings.from_scratch))
      broadcast(*settings.group, parts.optimizer->parameters(), "the loaded weights");
    empty_cache(settings.batches.device);  // The steps start from what a plan assumes.
    if (!settings.out.empty())
      out.emplace(settings.out, resumes ? options.resume : settings.text_folder(), options, resolved);
    if (!out || !out->is_resumed() || !settings.keep_best) best.reset();
  }

  /// Fills in what depends on the data, and on how an earlier halftape measured a budget.
  Config settled_config(const JobOptions& options) {
    io::Metadata saved = options.resume.empty() ? io::Metadata() : training_state_metadata(options.resume);
    const Config progress = Config::parse(saved[progress_key]);
    data.arrange(composed, settings, {progress.get<std::int64_t>("steps", 0), progress.get("epochs", 0.0)});
    refit_old_budget(composed, options, settings);
    return resolve_job_config(composed, settings);
  }

  double epochs() const {
    return static_cast<double>(parts.trainer->batches()) / static_cast<double>(settings.accumulate) /
           data.steps_per_epoch(settings);
  }

  double sum_over_ranks(double value, const char* name) const {
    return settings.group ? all_sum(*settings.group, full({}, value, {DType::f64}), name).item<double>()
                          : value;
  }

  void load_pretrained(bool resumes) {
    if (auto* gpt = dynamic_cast<Gpt*>(parts.model.get()))
      load_gpt2_weights(*gpt, settings.model_folder);
    else
      load_weights(*parts.model, settings.model_folder);
    if (settings.adapts()) base_fingerprint = frozen_fingerprint(*parts.model);
    if (resumes) return;
    if (!settings.adapter_folder.empty()) load_adapter_weights(*parts.model, settings.adapter_folder);
    if (const TokenDataset* stream = data.training.stream();
        stream != nullptr && stream->is_text() && *settings.batches.vocab > 256) {
      write_log(
          LogLevel::warning,
          concat(stream->name(), " is read as bytes, which are not the tokens of ", settings.model_folder,
                 settings.tokenizes ? ": it has no tokenizer.json" : ": the config's tokenize is off"));
    }
  }

  void resume(const Path& folder) {
    const StateDict configured = filter_state_dict(parts.trainer->state_dict(), "optimizer.group");
    io::Metadata metadata = load_training_state(folder, *parts.model, *parts.trainer);
    if (metadata[fingerprint_key] != data.training.fingerprint())
      write_log(LogLevel::warning,
                concat(data.training.name(), " is not the data that the run in ", folder, " had"));
    if (metadata[base_fingerprint_key] != base_fingerprint)
      write_log(LogLevel::warning,
                concat(settings.model_folder, " is not the model that the run in ", folder, " had"));
    if (metadata.contains(best_key)) {
      const Config kept = Config::parse(metadata[best_key]);
      best = {kept.get<std::int64_t>("step"), kept.get<double>("loss")};
    }

    // The config may ask for another rate than was saved, or for batches of another size.
    StateDict state = parts.trainer->state_dict();
    for (const auto& [key, rate] : configured) state["optimizer.group." + key] = rate;
    const Config saved = Config::parse(metadata[saved_config_key]);
    const std::int64_t saved_ranks = parse_number<std::int64_t>(metadata[ranks_key]).value_or(1);
    const BatchOptions& now = settings.batches;
    if (const PackedRows* packed = data.training.packed()) {
      // The same place in the same epoch.
      BatchOptions then = now;
      then.batch = saved.get<std::int64_t>("batch") * saved_ranks;
      then.rank = 0;
      then.ranks = 1;
      then.accumulate = saved.contains("draw_by") ? drawn_together(saved) : 1;
      const std::int64_t draws = ceil_div(parts.trainer->batches(), then.accumulate);
      const std::int64_t epoch = draws / packed->steps_per_epoch(then);
      const std::int64_t rows = draws % packed->steps_per_epoch(then) * then.batch * then.accumulate;
      state["batches"].fill_(
          (epoch * packed->steps_per_epoch(now) + rows / (now.batch * now.ranks * now.accumulate)) *
          now.accumulate);
    } else if (settings.batches.shuffle) {
      const std::int64_t draws =
          ceil_div(parts.trainer->batches(), saved.contains("draw_by") ? drawn_together(saved) : 1);
      state["batches"].fill_(draws * settings.batches.accumulate);
    } else {
      const Shape tokens{parts.trainer->batches(), saved_ranks, saved.get<std::int64_t>("batch"),
                         saved.get<std::int64_t>("seq")};
      state["batches"].fill_(ceil_div(tokens.numel(), now.ranks * now.batch * now.length));
    }
    parts.trainer->load_state_dict(state);
  }

  std::vector<Batch> next_batches() const {
    const Timer timer("data");
    std::vector<Batch> batches;
    for (std::int64_t i = 0; i < settings.accumulate; ++i)
      batches.push_back(data.training.batch(parts.trainer->batches() + i, settings.batches));
    return batches;
  }

  /// Only the first rank has an `out`, but it may need the others' shards.
  void on_first_rank(const std::function<void()>& work) const {
    settings.group ? dist::on_first_rank(*settings.group, work) : work();
  }

  /// On the first rows of the data, so always on the same ones. If `shared`, the ranks take batches in turns.
  double loss_on(const Corpus& corpus, std::int64_t batch, std::int64_t most_rows, bool shared) const {
    BatchOptions batches = settings.batches;
    const std::int64_t rows = std::min(most_rows, corpus.rows());
    const std::int64_t ranks = shared ? batches.ranks : 1;
    const nn::Evaluating evaluating(*parts.model);
    double total = 0;
    double tokens = 0;
    for (std::int64_t done = 0; done < rows; done += ranks * batches.batch) {
      // Shards need every rank to take as many rows. One that is short of rows repeats some, uncounted.
      batches.batch = std::min(batch, ceil_div(rows - done, ranks));
      const std::int64_t first = done + batches.rank % ranks * batches.batch;
      const std::int64_t repeated = std::max<std::int64_t>(first + batches.batch - rows, 0);
      const Batch next = corpus.rows_from(first - repeated, batches);
      slice(next.targets, 0, 0, repeated).fill_(default_ignore_index);
      const auto counted = count_targets(next.targets).item<double>();
      total += parts.trainer->evaluate({next}) * counted;
      tokens += counted;
    }
    if (!shared) return total / tokens;
    total = sum_over_ranks(total, "the validation loss");
    return total / sum_over_ranks(tokens, "the validation's tokens");
  }

  void validate(JobReport& report, const std::function<void(std::int64_t, double)>& tell) {
    if (!data.validation) return;
    const std::int64_t step = parts.trainer->steps();
    const double loss = loss_on(*data.validation, settings.batches.batch, settings.val_rows, true);
    latest = report.val_losses.emplace_back(step, loss);
    tracking::log(step, {{"val_loss", loss}});
    if (tell) tell(step, loss);
  }

  /// Whether the present weights are to take the place of the best so far.
  bool are_best_weights() const {
    return settings.keep_best && latest && latest->first == parts.trainer->steps() &&
           (!best || latest->second < best->second);
  }

  /// Weights that the last update ruined must not replace good ones.
  void check_worth_saving() const {
    check(std::isfinite(loss_on(data.training, 1, 1, false)),
          "training diverged: the weights give no finite loss; try a lower learning rate");
  }

  void save_to(const Path& folder) {
    const Timer timer("save");
    SaveStateOptions options{
        .metadata = {{saved_config_key, pinned(composed, settings).to_yaml()},
                     {fingerprint_key, data.training.fingerprint()},
                     {ranks_key, concat(settings.batches.ranks)},
                     {budget_version_key, settings.budget_was_raised ? "1" : budget_version}},
        .files = files};
    options.metadata[progress_key] =
        concat("{steps: ", parts.trainer->steps(), ", epochs: ", std::setprecision(17), epochs(), '}');
    if (settings.adapts()) {
      options.metadata[base_fingerprint_key] = base_fingerprint;
      options.base = {resolved.get<std::string>("pretrained"), settings.source.model.revision};
    }
    const std::optional<Validation> kept = folder != out->path() ? std::nullopt
                                           : are_best_weights()  ? latest
                                                                 : best;
    if (kept) {
      Config note;
      note.set("step", kept->first);
      note.set("loss", kept->second);
      options.metadata[best_key] = note.to_yaml();
      options.keeps_earlier_model = kept->first != parts.trainer->steps();
    }
    out->save(folder, *parts.model, *parts.trainer, std::move(options));
    if (kept) best = kept;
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
  JobData data;
  Config resolved;
  JobBudget budget;
  JobParts parts;
  /// Saved with the state.
  std::map<std::string, std::string> files;
  std::optional<OutFolder> out;
  std::string base_fingerprint;
  std::optional<Validation> latest;
  /// With `keep_best`, that of the model in `out`.
  std::optional<Validation> best;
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
LanguageModel& Job::language_model() const { return *state_->parts.model; }
Trainer& Job::trainer() const { return *state_->parts.trainer; }
std::string Job::describe_data() const { return state_->data.describe(state_->settings); }
Device Job::device() const { return state_->settings.batches.device; }
const std::optional<Plan>& Job::plan() const { return state_->budget.plan(); }

Gpt& Job::model() const {
  auto* gpt = dynamic_cast<Gpt*>(&language_model());
  check(gpt != nullptr, "Job::model: the model is no Gpt; call language_model()");
  return *gpt;
}

const TokenDataset& Job::data() const {
  const TokenDataset* stream = state_->data.training.stream();
  check(stream != nullptr, "Job::data: the data is records; call packing()");
  return *stream;
}

std::optional<PackingReport> Job::packing() const {
  const PackedRows* packed = state_->data.training.packed();
  return packed != nullptr ? std::optional(packed->report()) : std::nullopt;
}

double Job::epochs() const { return state_->epochs(); }

std::string Job::sample() const {
  const DType precision = trainer().precision();
  const Autocast autocast({.dtype = precision, .enabled = is_half(precision), .cache = !plan()});
  return sample_text(language_model(), state_->data, state_->settings, config().get<std::int64_t>("sample"));
}

JobReport Job::run(const std::function<bool(const StepReport&)>& keep_going,
                   const std::function<void(std::int64_t, double)>& on_validation) try {
  const JobSettings& settings = state_->settings;
  const std::optional<OutFolder>& out = state_->out;
  const std::optional<tracking::Run> tracked = out ? out->track(trainer().steps()) : std::nullopt;
  JobReport report{.resumed_after = trainer().steps()};
  std::vector<double> step_ms;
  if (settings.val_at_start && trainer().steps() == 0) {
    state_->validate(report, on_validation);
    empty_cache(device());
  }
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
    if (is_due(trainer().steps(), settings.val_every)) state_->validate(report, on_validation);
    state_->on_first_rank([&] {
      if (out && (is_due(trainer().steps(), settings.save_every) || state_->are_best_weights()))
        state_->save_on_the_way();
    });
  }
  report.memory = memory_stats(device());

  if (!step_ms.empty()) {
    check(std::isfinite(report.losses.back()),
          "training diverged: the last loss is not finite; try a lower learning rate");
    summarize_times(step_ms, report);
    const auto tokens = static_cast<double>(settings.batches.ranks * settings.batches.batch *
                                            settings.batches.length * settings.accumulate);
    report.tokens_per_s = 1000 * tokens / report.step_ms;
  }
  // A validation is slow, so the save comes first unless it depends on one.
  const bool finished = trainer().steps() >= settings.steps;
  if (finished && settings.keep_best) state_->validate(report, on_validation);
  state_->on_first_rank([&] {
    if (out && (!step_ms.empty() || !out->is_resumed())) state_->save_at_the_end();
  });
  if (finished && !settings.keep_best) state_->validate(report, on_validation);
  report.best = state_->best;
  return report;
} catch (const LostFile& error) {
  if (!state_->out || trainer().steps() == 0) throw;
  state_->save_to(state_->out->path());
  fail(error.what(), "; the run was saved after step ", trainer().steps());
}

}  // namespace halftape::train
