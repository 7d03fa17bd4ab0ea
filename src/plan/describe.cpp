#include <halftape/plan.h>

#include <ostream>

#include "core/shape.h"
#include "core/text.h"

// A plan, or the refusal of one, in words.

namespace halftape {
namespace {

std::string describe_option(const nn::SaveOption& option) {
  std::vector<std::string> dropped;
  if (option.checkpoint) dropped.emplace_back("the whole block");
  dropped.insert(dropped.end(), option.parts.begin(), option.parts.end());
  if (option.policy.recompute_activations) dropped.emplace_back("activations");
  if (option.policy.recompute_norms) dropped.emplace_back("norms");
  if (option.policy.recompute_casts) dropped.emplace_back("weight casts");
  return concat(dropped.empty() ? "keep everything" : "recompute " + listing(dropped, dropped.size()),
                option.policy.offload ? "; offload the rest" : "");
}

std::string blocks_from(std::size_t begin, std::size_t end) {
  return end - begin == 1 ? concat("block ", begin) : concat("blocks ", begin, '-', end - 1);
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
    : Error(describe_refusal(details, due_to_accumulation)),
      details_(details),
      due_to_accumulation_(due_to_accumulation) {}

std::vector<std::string> describe_schedule(const Plan& plan) {
  std::vector<std::string> lines;
  for (std::size_t begin = 0, end = 0; begin < plan.blocks.size(); begin = end) {
    while (end < plan.blocks.size() && plan.blocks[end] == plan.blocks[begin]) ++end;
    lines.push_back(concat(blocks_from(begin, end), ": ", describe_option(plan.blocks[begin])));
  }
  for (const auto [begin, end] : plan.runs)
    lines.push_back(concat(blocks_from(begin, end), ": replay as one run"));
  return lines;
}

std::ostream& operator<<(std::ostream& out, const Plan& plan) {
  out << "plan for " << plan.device
      << (plan.budget_bytes ? " within " + format_bytes(*plan.budget_bytes) : "") << ": peak "
      << format_bytes(plan.peak_bytes) << " live, " << format_bytes(plan.peak_reserved_bytes) << " reserved, "
      << decimals(100 * plan.extra_matmul_flops, 1) << "% more matmul FLOPs";
  for (const std::string& line : describe_schedule(plan)) out << "\n  " << line;
  return out;
}

}  // namespace halftape
