#include <fmt/core.h>

#include <halftape/halftape.h>
#include <halftape/train/job.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <optional>

#include "cli/commands.h"
#include "cli/interrupts.h"
#include "cli/job_flags.h"
#include "cli/progress_bar.h"
#include "cli/ranks.h"
#include "cli/summary.h"
#include "core/log.h"
#include "core/text.h"

namespace halftape::cli {
namespace {

constexpr std::int64_t prompt_length = 16;

std::string heading(const train::Job& job, const TrainSummary& summary) {
  const DeviceProperties properties = device_properties(summary.device);
  std::string hardware =
      summary.device.is_cuda() ? properties.name : fmt::format("{} threads", properties.processors);
  if (summary.device.is_cpu() && cuda_device_count() == 0)
    hardware += "; no CUDA: " + cuda_unavailable_reason();
  if (summary.ranks > 1) hardware += fmt::format("; the first of {} ranks", summary.ranks);
  const std::int64_t done = job.trainer().steps();
  return fmt::format("Training {} ({} parameters) in {} on {} ({})\nData: {}, {} {}\n{}{}",
                     train::model_name(job.config()), summary.parameters, summary.precision,
                     to_string(summary.device), hardware, job.data().name(), job.data().size(),
                     job.data().is_text() ? "bytes" : "tokens",
                     done > 0 ? fmt::format("Resuming after step {}\n", done) : "",
                     job.plan() ? concat("Following the ", *job.plan(), '\n') : "");
}

/// A preset's name can be taken for a published model, or for a folder.
void say_if_weights_are_random(const config::Config& config) {
  if (!config["pretrained"].is_null()) return;
  const std::string preset = lower_case(config.get<std::string>("preset"));
  const std::string random = fmt::format("{} is a preset, so it starts from random weights", preset);
  std::error_code error;
  for (std::filesystem::directory_iterator entry(".", error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (std::error_code ignored; lower_case(name) != preset || !entry->is_directory(ignored)) continue;
    if (!std::filesystem::exists(entry->path() / "config.json", error) && preset != "gpt2") continue;
    return write_log(
        LogLevel::warning,
        fmt::format("{}; to start from the folder of that name, write --model ./{}", random, name));
  }
  if (preset == "gpt2") write_log(LogLevel::info, random + "; to fine-tune, give --model a model's folder");
}

std::string interrupt_notice(const std::string& out) {
  // On a terminal the progress bar's line is still open.
  return fmt::format(
      "{}halftape: stopping after this step, and saving to \"{}\". A second Ctrl-C quits at once, and loses "
      "the steps since the last save.\n",
      isatty(STDERR_FILENO) != 0 ? "\n" : "", out);
}

train::JobReport run_with_progress(train::Job& job, const TrainSummary& summary) {
  ProgressBar bar(heading(job, summary), job.trainer().steps(), job.config().get<std::int64_t>("steps"));
  return job.run([&](const train::StepReport& step) {
    bar.show(job.trainer().steps(),
             fmt::format("loss {:.4f}  {:.0f} tokens/s", step.loss, step.tokens_per_s));
    return pending_interrupt() == 0;
  });
}

/// Continues the opening of the text. Other tokens would need their tokenizer.
std::string sample_text(const train::Job& job) {
  const auto count = job.config().get<std::int64_t>("sample");
  if (count == 0 || !job.data().is_text()) return "";
  std::vector<std::int64_t> tokens;
  for (std::int64_t i = 0; i < std::min(prompt_length, job.data().size()); ++i)
    tokens.push_back(job.data()[i]);
  const DType precision = job.trainer().precision();
  const Autocast autocast({.dtype = precision, .enabled = is_half(precision), .cache = !job.plan()});
  const auto drawn = job.model().generate(
      tokens, {.count = count, .context = job.config().get<std::int64_t>("seq"), .vocab_limit = 256});
  tokens.insert(tokens.end(), drawn.begin(), drawn.end());
  return {tokens.begin(), tokens.end()};
}

/// Returns how the run ended if it was interrupted.
std::optional<CLI::RuntimeError> train_and_report(const train::JobOptions& options, bool json) {
  train::Job job(options);
  const dist::Place place = options.group ? options.group->place() : dist::Place();
  TrainSummary summary{job.device(), job.config().get<std::string>("precision"),
                       job.config().get<std::string>("out", ""), place.size};
  for (const Tensor& parameter : job.model().parameters()) summary.parameters += parameter.numel();

  if (!summary.out.empty()) defer_interrupts(place.rank == 0 ? interrupt_notice(summary.out) : "");
  if (place.rank == 0 && options.resume.empty()) say_if_weights_are_random(job.config());
  if (place.rank != 0) {
    job.run([](const train::StepReport&) { return pending_interrupt() == 0; });
    return std::nullopt;
  }
  summary.report = run_with_progress(job, summary);
  summary.skipped_steps = job.trainer().skipped_steps();
  summary.interrupted = job.trainer().steps() < job.config().get<std::int64_t>("steps");
  if (pending_interrupt() == 0 && !summary.interrupted) summary.sample = sample_text(job);
  (json ? print_json : print_text)(summary);
  if (!summary.interrupted) return std::nullopt;
  return CLI::RuntimeError(
      fmt::format("interrupted, and saved after step {}; carry on with --resume \"{}\"",
                  job.trainer().steps(), summary.out),
      128 + (pending_interrupt() != 0 ? pending_interrupt() : SIGINT));  // Or another rank got it.
}

void run_training(const JobFlags& flags) {
  // These writes then fail like any other. Ctrl-C also ends a `tee` that reads the progress.
  for (const int signal : {SIGXFSZ, SIGPIPE}) std::signal(signal, SIG_IGN);
  train::JobOptions options = flags.job;
  options.group = join_ranks();
  const std::optional<CLI::RuntimeError> ending = train_and_report(options, flags.json);
  options.group.reset();  // The ranks part in good order, since an interrupt is no failure of theirs.
  if (ending) throw CLI::RuntimeError(*ending);
}

}  // namespace

void add_train_command(CLI::App& app) {
  CLI::App& train = *app.add_subcommand("train", "Train or fine-tune a GPT");
  const std::shared_ptr<JobFlags> flags = add_job_flags(train);
  add_run_flags(train, *flags);
  train.callback([flags] { run_training(*flags); });
}

}  // namespace halftape::cli
