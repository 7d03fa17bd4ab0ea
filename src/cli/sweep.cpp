#include <fmt/core.h>
#include <halftape/train/job_plan.h>

#include "cli/commands.h"
#include "cli/job_flags.h"
#include "io/file.h"

namespace halftape::cli {
namespace {

struct SweepFlags {
  std::vector<std::string> precisions;
  std::vector<std::string> budgets;
  std::filesystem::path out = "sweep";
  bool dry = false;
};

void print_row(const train::SweepRow& row) {
  const train::JobPlan& job = row.predicted;
  const std::string start = fmt::format("{:<6}{:>12}", job.config.get<std::string>("precision"),
                                        job.budget_bytes ? format_bytes(*job.budget_bytes) : "no budget");
  if (!job.fits) {
    fmt::print("{}  does not fit: it needs {}\n", start, format_bytes(job.plan.peak_reserved_bytes));
  } else {
    fmt::print("{}{:>12} reserved{:>7.1f}% more matmul FLOPs{}\n", start,
               format_bytes(job.plan.peak_reserved_bytes), 100 * job.plan.extra_matmul_flops,
               row.measured ? fmt::format("{:>9.1f} ms", row.measured->step_ms) : "");
  }
  std::fflush(stdout);
}

void run_sweep(const train::JobOptions& job, const SweepFlags& flags) {
  train::SweepOptions options{.precisions = flags.precisions, .dry = flags.dry};
  for (const std::string& budget : flags.budgets) options.budgets.push_back(parse_bytes(budget));
  io::make_folders(flags.out);  // Before the slow part.
  train::save_sweep_report(flags.out, train::sweep(job, options, print_row));
  fmt::print("Wrote {}, with sweep.csv, sweep.svg, timelines.svg and timeline.json beside it\n",
             (flags.out / "sweep.html").string());
}

}  // namespace

void add_sweep_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("sweep", "Chart time against memory over precisions and budgets");
  const std::shared_ptr<JobFlags> job = add_job_flags(command);
  job->job.settings.set("steps", 8);
  command.get_option("--steps")->description(
      "Steps for each row, of which the first two are not timed (default: 8)");

  const auto flags = std::make_shared<SweepFlags>();
  command.option_defaults()->group("Sweep")->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  command.add_option("--precisions", flags->precisions, "Default: fp32,bf16")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(CLI::IsMember({"fp32", "bf16", "fp16"}, CLI::ignore_case));
  command
      .add_option("--budgets,--budget", flags->budgets,
                  "Such as 2GiB,3GiB (default: six, from the smallest up)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(check_size);
  command.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  command.add_flag("--dry", flags->dry, "Only predict, for any device");
  add_path_flag(command, "--out", flags->out, "DIR", "Where the report goes (default: sweep)");
  add_card_flag(command, *job);
  command.callback([job, flags] {
    std::optional<DryRun> on_that_card;
    if (job->card) on_that_card.emplace(job->absent_gpu());
    flags->dry |= job->card.has_value();
    run_sweep(job->job, *flags);
  });
}

}  // namespace halftape::cli
