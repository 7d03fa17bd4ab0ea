#include <halftape/factories.h>
#include <halftape/ops.h>
#include <halftape/plan.h>

#include <ostream>

#include "core/dry.h"
#include "core/log.h"
#include "core/shape.h"
#include "core/text.h"
#include "plan/chain.h"
#include "plan/dry_run.h"

// Printing a plan, and putting it into effect.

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

std::string describe_refusal(const BudgetTooSmall::Details& details) {
  std::string text = concat("the step does not fit a budget of ", format_bytes(details.budget_bytes),
                            ": the smallest that works is ", as_budget(details.min_budget_bytes));
  if (const auto batch = details.largest_batch)
    text += *batch > 0 ? concat(", and the largest batch that fits is ", *batch)
                       : ", and not even a batch of 1 fits";
  if (const auto planned = details.planned_min_budget_bytes)
    text +=
        "; that is with the recomputation you chose, and left to the planner it needs " + as_budget(*planned);
  return text;
}

}  // namespace

BudgetTooSmall::BudgetTooSmall(const Details& details)
    : Error(describe_refusal(details)), details_(details) {}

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

void apply_schedule(nn::Module& model, const Plan& plan) {
  PlannedChain::find(model, plan.chain).set_schedule(plan);
}

void apply_plan(nn::Module& model, const Plan& plan) {
  const Device device = device_of(model);
  check(device.is_cuda() == plan.device.is_cuda(), "apply_plan: the plan is for ", plan.device,
        ", but the model is on ", device);
  const int threads = device.is_cpu() ? device_properties(device).processors : 0;
  check(!plan.budget_bytes || threads == plan.threads, "apply_plan: the plan's bytes are for ", plan.threads,
        " CPU threads, not ", threads, "; plan again, or call apply_schedule");
  check(plan.peak_reserved_bytes <= plan.budget_bytes.value_or(plan.peak_reserved_bytes),
        "apply_plan: the plan is over its own budget");
  const PlannedChain chain = PlannedChain::find(model, plan.chain);
  const Plan before = chain.schedule();
  chain.set_schedule(plan);
  if (!plan.budget_bytes) return;
  try {
    set_memory_budget(device, plan.peak_reserved_bytes);
  } catch (const Error&) {
    chain.set_schedule(before);
    throw;
  }
  set_memory_limit(device, plan.stale ? std::nullopt : plan.budget_bytes);
  if (plan.stale)
    write_log(LogLevel::warning,
              "this plan is from an earlier halftape, so its budget is not enforced and may be a little "
              "short; plan again");
}

std::size_t auto_budget(Device device) {
  const ScopedValue<DryState*> for_real(dry_state, nullptr);
  if (device.is_cuda()) {
    // The context, cuBLASLt's handle and their first kernels take memory of their own.
    const Tensor square = zeros({16, 16}, {.device = device});
    sum(matmul(square, square)).item<float>();
  }
  const std::size_t usable =
      memory_resource(device)->capacity(device).free_bytes + memory_stats(device).reserved_bytes;
  empty_cache(device);
  return usable - std::min(usable, std::max(512 * MiB, usable / 20));
}

}  // namespace halftape
