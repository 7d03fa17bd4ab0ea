#include "job/rehearsal.h"

#include <halftape/factories.h>

#include <utility>

#include "core/dry.h"
#include "core/shape.h"
#include "plan/largest_batch.h"

namespace halftape::train {
namespace {

/// More would lie in memory as these do, and only make planning slow.
constexpr std::int64_t most_micro_batches = 64;

}  // namespace

Rehearsal::Rehearsal(const config::Config& config, const JobSettings& settings, bool under_budget)
    : settings_(settings), under_budget_(under_budget) {
  if (under_budget) set_memory_budget(settings.batches.device, as_needed);
  parts_.emplace(config, settings);
  if (settings.saved_plan) apply_schedule(*parts_->model, *settings.saved_plan);
  empty_cache(settings.batches.device);
}

std::optional<Plan> Rehearsal::plan_within(Planner& planner, std::size_t budget) const {
  if (!is_by_hand()) return planner.try_plan(budget);
  const Plan plan = planner.as_is(budget);
  return plan.peak_reserved_bytes <= budget ? std::optional(plan) : std::nullopt;
}

std::size_t Rehearsal::min_budget(Planner& planner) const {
  const bool as_it_is = is_by_hand() && settings_.budget;
  return as_it_is ? planner.as_is(0).peak_reserved_bytes : planner.min_budget();
}

BudgetTooSmall Rehearsal::refusal(Planner& whole_batch, std::size_t budget) const {
  const auto fits = [&](Planner smaller) { return plan_within(smaller, budget).has_value(); };
  const std::int64_t batch = settings_.batches.batch;
  const BudgetTooSmall::Details details{
      budget, min_budget(whole_batch),
      largest_batch(batch, [&](std::int64_t rows) { return fits(planner(rows)); }),
      is_by_hand() ? std::optional(whole_batch.min_budget()) : std::nullopt};
  return {details, settings_.accumulate > 1 && fits(planner(batch, 1)),
          whole_batch.describe_peak(plan_within(whole_batch, details.min_budget_bytes).value())};
}

DryRunReport Rehearsal::report(const Plan& plan) const {
  apply_schedule(model(), plan);
  return dry_run(step(settings_.batches.batch, settings_.accumulate),
                 {.model = &model(), .under_budget = under_budget_});
}

Planner Rehearsal::planner(std::int64_t batch, std::int64_t micro_batches) const {
  return {model(),
          step(batch, micro_batches),
          {.chain = model().blocks_name(), .offload = settings_.offload, .device = settings_.batches.device}};
}

Step Rehearsal::step(std::int64_t batch, std::int64_t micro_batches) const {
  return [this, micro_batches, shape = Shape{batch, settings_.batches.length}] {
    const std::int64_t never_read = 0;
    const auto tokens = [&](DType dtype) {
      return detail::from_host(&never_read, shape.numel(), dtype, shape,
                               {.device = settings_.batches.device});
    };
    const std::int64_t rehearsed =
        micro_batches > most_micro_batches ? most_micro_batches - micro_batches % 2 : micro_batches;
    std::vector<Batch> batches;
    while (std::ssize(batches) < rehearsed)
      batches.push_back(
          {tokens(DType::i64), tokens(DType::i64), settings_.packs ? tokens(DType::i32) : Tensor()});
    // One tensor stands for the tokens of the rest, and for the copy of them that a CUDA graph reads.
    const Device device = settings_.batches.device;
    const std::int64_t copies = device.is_cuda() && settings_.cuda_graph && !settings_.group ? 2 : 1;
    const auto bytes_of = [&](DType dtype) -> std::int64_t {
      return round_up(shape.numel() * size_of(dtype), MemoryResource::alignment);
    };
    const std::int64_t bytes = 2 * bytes_of(DType::i64) + (settings_.packs ? bytes_of(DType::i32) : 0);
    const Tensor rest = empty({micro_batches - rehearsed, copies, bytes}, {DType::u8, device});
    const ScopedValue repeats(dry_state->repeats,
                              static_cast<double>(micro_batches) / static_cast<double>(rehearsed));
    parts_->trainer->step(batches);
  };
}

}  // namespace halftape::train
