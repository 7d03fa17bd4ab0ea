#include <fmt/core.h>
#include <halftape/io/plan_file.h>
#include <halftape/train/job_plan.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/job_flags.h"
#include "cli/json.h"
#include "cli/ranks.h"

namespace halftape::cli {
namespace {

struct PlanFiles {
  std::filesystem::path plan;
  std::filesystem::path timeline;
};

/// A job's plan, and what else the program says beside it.
struct Answer : train::JobPlan {
  std::optional<Card> card = {};
  std::vector<train::LargestBatch> batches = {};
  std::vector<train::Remedy> remedies = {};
};

/// In seconds, from a card's peak rates.
struct ModelledTimes {
  explicit ModelledTimes(const Answer& job)
      : card(job.card.value_or(usual_card())),
        compute(job.report.compute_cost / card.matmul_flops_per_s),
        copies(job.report.bus_bytes / card.bus_bytes_per_s) {}

  Card card;
  double compute;
  double copies;
};

std::string in_mebibytes(std::size_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / MiB);
}

/// The model, its children, and a chain's blocks.
bool is_listed(const ModuleUse& use, const Plan& plan) {
  const std::string_view name = use.name;
  const std::size_t dot = name.rfind('.');
  return dot == std::string_view::npos || name.substr(0, dot) == plan.chain;
}

void print_verdict(const train::JobPlan& job) {
  const Plan& plan = job.plan;
  if (job.refusal) {
    fmt::print("No: {}.\nThe figures below are for that smallest budget.\n",
               BudgetTooSmall(*job.refusal, job.refused_for_accumulation, job.holders).what());
  } else if (job.budget_bytes) {
    fmt::print("Yes, it fits in {}.\n", in_mebibytes(*job.budget_bytes));
  } else if (plan.device.index() >= cuda_device_count()) {
    fmt::print("It needs {}, beside the CUDA context. Give --budget to plan for less.\n",
               in_mebibytes(plan.peak_reserved_bytes));
  } else {
    fmt::print("{} in what is free now. Give --budget to plan for less.\n",
               job.fits ? "Yes, it fits" : "No, it does not fit");
  }
}

void print_answers(const Answer& job) {
  const bool on_cuda = job.plan.device.is_cuda();
  const std::string copied = in_mebibytes(static_cast<std::size_t>(job.report.bus_bytes));
  if (on_cuda) {
    fmt::print("It takes {} of the device and {} of pinned host memory, and a step copies {} over the bus.\n",
               in_mebibytes(job.plan.peak_reserved_bytes), in_mebibytes(job.report.peak_host_bytes), copied);
    const ModelledTimes times(job);
    fmt::print(
        "Modelled, not measured, at the peak rates of the {}: {:.3g} s of compute a step, and {:.3g} s of "
        "copies.\n",
        times.card.name, times.compute, times.copies);
  } else if (job.report.bus_bytes > 0) {
    fmt::print("A step reads {} of weights from their file.\n", copied);
  }
  if (job.refusal)
    fmt::print(
        "\n{}\n",
        job.remedies.empty()
            ? "No usual flag makes it fit. Try a larger budget, or a much smaller --seq, --lora or model."
            : "It would fit with");
  for (const train::Remedy& remedy : job.remedies) {
    fmt::print("  {:<34} in {}, {}\n", remedy.flags, in_mebibytes(remedy.min_budget_bytes + MiB / 20),
               remedy.changes_losses ? "which changes the losses" : "with the same losses");
  }
  if (!job.batches.empty()) fmt::print("\n{:<20}{:>14}\n", "row length", "largest batch");
  for (const auto [length, batch] : job.batches) fmt::print("{:<20}{:>14}\n", length, batch);
}

void print_plan(const Answer& job) {
  const config::Config& config = job.config;
  const auto row = [](std::string_view name, const std::string& value) {
    fmt::print("{:<20}{:>14}\n", name, value);
  };
  fmt::print("{} ({} parameters) in {} on {}, batch {} x {}\n", train::model_name(config), job.parameters,
             config.get<std::string>("precision"), to_string(job.plan.device),
             config.get<std::string>("batch"), config.get<std::string>("seq"));
  print_verdict(job);
  print_answers(job);
  fmt::print("\n");
  row("peak reserved", in_mebibytes(job.plan.peak_reserved_bytes));
  row("peak live", in_mebibytes(job.plan.peak_bytes));
  for (const MemoryCategory category : memory_categories)
    row(fmt::format("  {}", to_string(category)), in_mebibytes(job.report.at_peak[category]));
  row("smallest budget", in_mebibytes(job.min_budget_bytes + MiB / 20));  // Never rounded down.
  row("more matmul FLOPs", fmt::format("{:.1f}%", 100 * job.plan.extra_matmul_flops));

  fmt::print("\n{:<20}{:>14}{:>22}{:>10}\n", "module", "parameters", "added at the peak", "GFLOP");
  for (const ModuleUse& use : job.report.modules) {
    if (!is_listed(use, job.plan)) continue;
    fmt::print("{:<20}{:>14}{:>22}{:>10.1f}\n", use.name.empty() ? "(all)" : use.name,
               in_mebibytes(use.weight_bytes), in_mebibytes(use.bytes_at_peak), use.matmul_flops / 1e9);
  }
  fmt::print("\n");
  for (const std::string& line : describe_schedule(job.plan)) fmt::print("{}\n", line);
}

Json json_of(const Answer& job) {
  Json batches = Json::array();
  for (const auto [length, batch] : job.batches) batches.push_back({{"seq", length}, {"batch", batch}});
  Json remedies = Json::array();
  for (const train::Remedy& remedy : job.remedies)
    remedies.push_back({{"flags", remedy.flags},
                        {"min_budget_bytes", remedy.min_budget_bytes},
                        {"changes_losses", remedy.changes_losses}});
  const ModelledTimes times(job);
  const Json modelled{{"card", times.card.name}, {"compute_s", times.compute}, {"copy_s", times.copies}};
  Json modules = Json::array();
  for (const ModuleUse& use : job.report.modules) {
    modules.push_back({{"name", use.name},
                       {"weight_bytes", use.weight_bytes},
                       {"bytes_at_peak", use.bytes_at_peak},
                       {"matmul_flops", use.matmul_flops}});
  }
  return {{"device", to_string(job.plan.device)},
          {"precision", job.config.get<std::string>("precision")},
          {"parameters", job.parameters},
          {"fits", job.fits},
          {"budget_bytes", or_null(job.budget_bytes)},
          {"peak_bytes", job.plan.peak_bytes},
          {"peak_reserved_bytes", job.plan.peak_reserved_bytes},
          {"peak_bytes_by_category", by_category(job.report.at_peak)},
          {"peak_offloaded_bytes", job.report.peak_offloaded_bytes},
          {"min_budget_bytes", job.min_budget_bytes},
          {"largest_batch", job.refusal ? or_null(job.refusal->largest_batch) : Json()},
          {"refused_for_accumulation", job.refused_for_accumulation},
          {"matmul_flops", job.report.matmul_flops},
          {"extra_matmul_flops", job.plan.extra_matmul_flops},
          {"extra_cost", job.plan.extra_cost},
          {"schedule", describe_schedule(job.plan)},
          {"modules", modules},
          {"trained_parameters", job.trained_parameters},
          {"peak_host_bytes", job.report.peak_host_bytes},
          {"bus_bytes", job.report.bus_bytes},
          {"modelled", job.plan.device.is_cuda() ? modelled : Json()},
          {"largest_batches", batches},
          {"remedies", remedies}};
}

}  // namespace

void add_plan_command(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("plan", "Say whether training will fit, without running it");
  const std::shared_ptr<JobFlags> flags = add_job_flags(command);
  add_run_flags(command, *flags);
  add_card_flag(command, *flags);
  const auto files = std::make_shared<PlanFiles>();
  add_path_flag(command, "--save", files->plan, "FILE", "Write the plan, for train --plan");
  add_path_flag(command, "--timeline", files->timeline, "FILE",
                "Write one step's memory as a trace for Perfetto");
  command
      .add_option_function<int>(
          "--ranks", [flags](int ranks) { flags->job.group = imagined_ranks(ranks); },
          "Plan for one of this many data-parallel ranks")
      ->type_name("N")
      ->check(CLI::Range(1, 1 << 20));
  command.callback([flags, files] {
    const DryRun on_that_card(flags->absent_gpu());
    Answer job{train::plan_job(flags->job), flags->card};
    if (!files->plan.empty()) {
      if (job.refusal) throw BudgetTooSmall(*job.refusal, job.refused_for_accumulation, job.holders);
      io::save_plan(files->plan, job.plan);
    }
    if (job.refusal) job.remedies = train::find_remedies(flags->job);
    if (job.card) job.batches = train::largest_batches(flags->job, {512, 1024, 2048, 4096});
    if (!files->timeline.empty()) io::save_perfetto_trace(files->timeline, job.report);
    if (flags->json)
      fmt::print("{}\n", dump(json_of(job)));
    else
      print_plan(job);
  });
}

}  // namespace halftape::cli
