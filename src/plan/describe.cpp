#include <halftape/plan.h>

#include <algorithm>
#include <ostream>

#include "core/shape.h"
#include "core/text.h"
#include "saving/choices.h"

// A plan, or the refusal of one, in words.

namespace halftape {
namespace {

constexpr std::size_t most_runs_listed = 32;

std::string describe_option(const SaveOption& option, const char* whole) {
  std::vector<std::string> dropped;
  if (option.checkpoint) dropped.emplace_back(whole);
  dropped.insert(dropped.end(), option.parts.begin(), option.parts.end());
  if (option.policy.recompute_activations) dropped.emplace_back("activations");
  if (option.policy.recompute_norms) dropped.emplace_back("norms");
  if (option.policy.recompute_casts) dropped.emplace_back("weight casts");
  return concat(dropped.empty() ? "keep everything" : "recompute " + listing(dropped, 8),
                option.policy.offload ? "; offload the rest" : "");
}

std::string numbered(const std::string& what, std::size_t begin, std::size_t end) {
  return end - begin == 1 ? concat(what, ' ', begin) : concat(what, "s ", begin, '-', end - 1);
}

/// A run, or many that share one line.
struct ListedRun {
  CheckpointRun span;
  std::string words;
};

/// Outer runs come before those inside them.
std::vector<ListedRun> listed_runs(std::vector<CheckpointRun> runs) {
  std::ranges::sort(runs, starts_before);
  std::vector<ListedRun> listed;
  std::vector<std::size_t> open_ends;
  std::size_t deepest = 0;
  for (const CheckpointRun run : runs) {
    while (!open_ends.empty() && open_ends.back() <= run.begin) open_ends.pop_back();
    open_ends.push_back(run.end);
    deepest = std::max(deepest, open_ends.size());
    listed.push_back({run, "replay as one run"});
  }
  if (runs.size() <= most_runs_listed) return listed;
  return {
      {{runs[0].begin, open_ends[0]},
       concat("replay in ", runs.size(), " runs", deepest > 1 ? concat(", nested ", deepest, " deep") : "")}};
}

/// Lists a scan's runs, and under each run what lies inside it. `options` has one for each step, or none.
void describe_steps(const std::string& what, const std::vector<CheckpointRun>& runs,
                    const std::vector<SaveOption>& options, std::vector<std::string>& lines) {
  std::vector<std::size_t> open_ends;
  std::size_t next_step = 0;
  const auto add_line = [&](std::size_t begin, std::size_t end, const std::string& words) {
    lines.push_back(concat(std::string(2 * open_ends.size(), ' '), numbered(what, begin, end), ": ", words));
  };
  const auto list_steps_before = [&](std::size_t limit) {
    for (limit = std::min(limit, options.size()); next_step < limit;) {
      const std::size_t begin = next_step;
      while (next_step < limit && options[next_step] == options[begin]) ++next_step;
      add_line(
          begin, next_step,
          (open_ends.empty() ? "" : "in that replay, ") + describe_option(options[begin], "the whole block"));
    }
  };
  const auto list_all_before = [&](std::size_t limit) {
    for (; !open_ends.empty() && open_ends.back() <= limit; open_ends.pop_back())
      list_steps_before(open_ends.back());
    list_steps_before(limit);
  };
  for (const auto& [span, words] : listed_runs(runs)) {
    list_all_before(span.begin);
    add_line(span.begin, span.end, words);
    open_ends.push_back(span.end);
  }
  list_all_before(SIZE_MAX);
}

/// Regions that differ only in their last number, and take one option, share a line.
void describe_rows(const std::vector<RegionChoice>& rows, std::vector<std::string>& lines) {
  struct Family {
    std::string stem;
    SaveOption option;
    std::vector<std::string> paths;
  };
  std::vector<Family> families;
  for (const RegionChoice& row : rows) {
    describe_steps(row.path + ", step", row.runs, {}, lines);
    if (!row.runs.empty() && row.option == SaveOption()) continue;
    const std::string stem = row.path.substr(0, row.path.find_last_not_of("0123456789") + 1);
    const auto same = std::ranges::find_if(
        families, [&](const Family& family) { return family.stem == stem && family.option == row.option; });
    (same != families.end() ? *same : families.emplace_back(Family{stem, row.option, {}}))
        .paths.push_back(row.path);
  }
  for (const Family& family : families)
    lines.push_back(concat(listing(family.paths, 3), ": ", describe_option(family.option, "it all")));
}

void describe_homes(const Homes& homes, std::vector<std::string>& lines) {
  for (const auto& [share, what] : {std::pair{homes.frozen, "frozen weights"},
                                    {homes.state, "optimiser state"},
                                    {homes.gradients, "gradients"},
                                    {homes.weights, "trained weights"}}) {
    const bool in_file = std::string_view(what).starts_with("frozen") && homes.frozen_home == Home::file;
    if (share > 0)
      lines.push_back(concat(what, ": ", share < 1 ? decimals(100 * share, 0) + '%' : "all",
                             in_file ? " in their file" : " on the host"));
  }
}

/// Rounded up, so that it can be typed back in.
std::string as_budget(std::size_t bytes) {
  return bytes >= 64 * MiB ? concat(ceil_div(bytes, MiB), "MiB") : concat(ceil_div(bytes, KiB), "KiB");
}

std::string describe_refusal(const BudgetTooSmall::Details& details, bool due_to_accumulation) {
  std::string text = concat("the step does not fit a budget of ", format_bytes(details.budget_bytes),
                            ": the smallest that works is ", as_budget(details.min_budget_bytes));
  if (const auto batch = details.largest_batch)
    text += *batch > 0 ? concat(", and the largest batch that fits is ", *batch)
                       : ", and not even a batch of 1 fits";
  if (const auto planned = details.planned_min_budget_bytes)
    text +=
        "; that is with the recomputation you chose, and left to the planner it needs " + as_budget(*planned);
  if (due_to_accumulation)
    text +=
        "; accumulation is what does not fit: one micro-batch does, but the later ones run with every "
        "gradient in memory";
  return text;
}

}  // namespace

BudgetTooSmall::BudgetTooSmall(const Details& details, bool due_to_accumulation)
    : BudgetTooSmall(details, due_to_accumulation, "") {}

BudgetTooSmall::BudgetTooSmall(const Details& details, bool due_to_accumulation, std::string holders)
    : Error(describe_refusal(details, due_to_accumulation) + (holders.empty() ? "" : ". " + holders)),
      details_(details),
      due_to_accumulation_(due_to_accumulation),
      holders_(std::move(holders)) {}

std::vector<std::string> describe_schedule(const Plan& plan) {
  std::vector<std::string> lines;
  const bool chain_is_planned = plan.regions.empty() || !plan.runs.empty() ||
                                std::ranges::count(plan.blocks, SaveOption()) < std::ssize(plan.blocks);
  if (chain_is_planned) describe_steps("block", plan.runs, plan.blocks, lines);
  describe_rows(plan.regions, lines);
  if (lines.empty()) lines.emplace_back("keep everything");
  describe_homes(plan.homes, lines);
  return lines;
}

std::ostream& operator<<(std::ostream& out, const Plan& plan) {
  out << "plan for " << plan.device
      << (plan.budget_bytes ? " within " + format_bytes(*plan.budget_bytes) : "") << ": peak "
      << format_bytes(plan.peak_bytes) << " live, " << format_bytes(plan.peak_reserved_bytes) << " reserved, "
      << decimals(100 * plan.extra_matmul_flops, 1) << "% more matmul FLOPs";
  if (!plan.regions.empty()) out << ", " << decimals(100 * plan.extra_cost, 1) << "% more cost";
  for (const std::string& line : describe_schedule(plan)) out << "\n  " << line;
  return out;
}

}  // namespace halftape
