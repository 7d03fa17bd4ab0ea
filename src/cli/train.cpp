#include <fmt/core.h>

#include <halftape/halftape.h>
#include <halftape/train/job.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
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
#include "models/quantized.h"

namespace halftape::cli {
namespace {

std::string heading(const train::Job& job, const TrainSummary& summary) {
  const DeviceProperties properties = device_properties(summary.device);
  std::string hardware =
      summary.device.is_cuda() ? properties.name : fmt::format("{} threads", properties.processors);
  if (summary.device.is_cpu() && cuda_device_count() == 0)
    hardware += "; no CUDA: " + cuda_unavailable_reason();
  if (summary.ranks > 1) hardware += fmt::format("; the first of {} ranks", summary.ranks);
  const auto percent =
      100 * static_cast<double>(summary.trained_parameters) / static_cast<double>(summary.parameters);
  const std::string share =
      percent < 100 ? fmt::format(", of which {} are trained: {:.2f}%", summary.trained_parameters, percent)
                    : "";
  const std::int64_t done = job.trainer().steps();
  return fmt::format("Training {} ({} parameters{}) in {} on {} ({})\nData: {}\n{}{}",
                     train::model_name(job.config()), summary.parameters, share, summary.precision,
                     to_string(summary.device), hardware, job.describe_data(),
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
  if (preset == "gpt2")
    write_log(LogLevel::info,
              random + "; to fine-tune, give --model a model's folder, or openai-community/gpt2");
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
  const auto show_step = [&](const train::StepReport& step) {
    bar.show(job.trainer().steps(), fmt::format("epoch {:.2f}  loss {:.4f}  {:.0f} tokens/s", job.epochs(),
                                                step.loss, step.tokens_per_s));
    return pending_interrupt() == 0;
  };
  return job.run(show_step, [&](std::int64_t step, double loss) {
    bar.say(fmt::format("step {}: validation loss {:.4f}, perplexity {:.2f}", step, loss, std::exp(loss)));
  });
}

/// A budget is planned for the steps, and a long sample's cache may need more.
std::string sample_if_it_fits(const train::Job& job) try { return job.sample(); } catch (const OutOfMemory&) {
  write_log(LogLevel::warning, "there is no sample, since it does not fit in memory; a smaller --sample may");
  return "";
}

/// Returns how the run ended if it was interrupted.
std::optional<CLI::RuntimeError> train_and_report(const train::JobOptions& options, bool json) {
  train::Job job(options);
  const dist::Place place = options.group ? options.group->place() : dist::Place();
  TrainSummary summary{job.device(), job.config().get<std::string>("precision"),
                       job.config().get<std::string>("out", ""), place.size};
  summary.parameters = train::count_parameters(job.language_model());
  for (const Tensor& parameter : job.language_model().parameters())
    summary.trained_parameters += parameter.requires_grad() ? parameter.numel() : 0;
  summary.packing = job.packing();

  if (!summary.out.empty()) defer_interrupts(place.rank == 0 ? interrupt_notice(summary.out) : "");
  if (place.rank == 0 && options.resume.empty()) say_if_weights_are_random(job.config());
  if (place.rank != 0) {
    job.run([](const train::StepReport&) { return pending_interrupt() == 0; });
    dist::on_first_rank(*options.group, [] {});  // The first rank's sample may need this one's shards.
    return std::nullopt;
  }
  summary.report = run_with_progress(job, summary);
  summary.epochs = job.epochs();
  summary.skipped_steps = job.trainer().skipped_steps();
  summary.interrupted = job.trainer().steps() < job.config().get<std::int64_t>("steps");
  const auto take_sample = [&] {
    if (pending_interrupt() == 0 && !summary.interrupted) summary.sample = sample_if_it_fits(job);
  };
  options.group ? dist::on_first_rank(*options.group, take_sample) : take_sample();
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
  CLI::App& train = *app.add_subcommand("train", "Train or fine-tune a language model");
  const std::shared_ptr<JobFlags> flags = add_job_flags(train);
  add_run_flags(train, *flags);
  train.callback([flags] { run_training(*flags); });
}

}  // namespace halftape::cli
