#include "cli/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "cli/json.h"

namespace halftape::cli {
namespace {

void print_steps(const TrainSummary& summary) {
  const train::JobReport& report = summary.report;
  const auto last = std::span(report.losses).last(std::min<std::size_t>(report.losses.size(), 10));
  fmt::print("\nloss         {:.4f} (mean of the last {}; the first was {:.4f})\n",
             std::accumulate(last.begin(), last.end(), 0.0) / static_cast<double>(last.size()), last.size(),
             report.losses.front());
  fmt::print("speed        {:.0f} tokens/s ({:.1f} ms a step)\n", report.tokens_per_s, report.step_ms);
  if (summary.skipped_steps > 0)
    fmt::print("skipped      {} steps whose gradients overflowed\n", summary.skipped_steps);
  fmt::print("peak memory  {} live, {} reserved\n", format_bytes(report.memory.peak_bytes),
             format_bytes(report.memory.peak_reserved_bytes));
  for (const MemoryCategory category : memory_categories) {
    fmt::print("  {:<12}{:>10}\n", to_string(category), format_bytes(report.memory.at_peak[category]));
  }
}

}  // namespace

void print_text(const TrainSummary& summary) {
  const train::JobReport& report = summary.report;
  if (report.losses.empty())
    fmt::print("nothing to do: the run has taken {} steps already; raise --steps for more\n",
               report.resumed_after);
  else
    print_steps(summary);
  if (!report.val_losses.empty())
    fmt::print("validation   {:.4f} (after step {}), perplexity {:.2f}\n", report.val_losses.back().second,
               report.val_losses.back().first, std::exp(report.val_losses.back().second));
  if (report.best)
    fmt::print("best         {:.4f} (after step {}), which is the model kept\n", report.best->second,
               report.best->first);
  if (!summary.out.empty()) fmt::print("saved in     {}\n", summary.out);
  if (!summary.sample.empty()) fmt::print("\nsample\n{}\n", printable(summary.sample));
}

void print_json(const TrainSummary& summary) {
  const train::JobReport& report = summary.report;
  Json val_losses = Json::array();
  for (const auto& [step, loss] : report.val_losses) val_losses.push_back({{"step", step}, {"loss", loss}});
  fmt::print(
      "{}\n",
      dump({{"device", to_string(summary.device)},
            {"precision", summary.precision},
            {"ranks", summary.ranks},
            {"parameters", summary.parameters},
            {"losses", report.losses},
            {"resumed_after", report.resumed_after},
            {"val_loss", val_losses.empty() ? Json() : val_losses.back()["loss"]},
            {"val_losses", val_losses},
            {"step_ms", report.step_ms},
            {"tokens_per_s", report.tokens_per_s},
            {"peak_bytes", report.memory.peak_bytes},
            {"peak_reserved_bytes", report.memory.peak_reserved_bytes},
            {"peak_bytes_by_category", by_category(report.memory.at_peak)},
            {"skipped_steps", summary.skipped_steps},
            {"interrupted", summary.interrupted},
            {"sample", summary.sample},
            {"trained_parameters", summary.trained_parameters},
            {"epochs", summary.epochs},
            {"val_perplexity", val_losses.empty() ? Json() : Json(std::exp(report.val_losses.back().second))},
            {"best_step", report.best ? Json(report.best->first) : Json()},
            {"records", summary.packing ? json_of(*summary.packing) : Json()}}));
}

}  // namespace halftape::cli
