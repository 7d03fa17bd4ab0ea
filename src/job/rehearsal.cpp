#include "job/rehearsal.h"

#include <halftape/factories.h>

#include <utility>

#include "core/dry.h"
#include "core/shape.h"

namespace halftape::train {
namespace {

/// More would lie in memory as these do, and only make planning slow.
constexpr std::int64_t most_micro_batches = 64;

}  // namespace

Rehearsal::Rehearsal(const config::Config& config, const JobSettings& settings, const Homes& homes,
                     bool under_budget)
    : settings_(settings), under_budget_(under_budget) {
  if (under_budget) set_memory_budget(settings.batches.device, as_needed);
  parts_.emplace(config, settings, homes);
  if (settings.saved_plan) apply_schedule(*parts_->model, *settings.saved_plan);
  empty_cache(settings.batches.device);
}

DryRunReport Rehearsal::report(const Plan& plan) const {
  apply_schedule(model(), plan);
  return dry_run(step(), {.model = &model(), .under_budget = under_budget_});
}

Planner Rehearsal::planner(bool offload) const {
  return {model(),
          step(),
          {.chain = model().blocks_name(), .offload = offload, .device = settings_.batches.device}};
}

Step Rehearsal::step() const {
  return [this, micro_batches = settings_.accumulate,
          shape = Shape{settings_.batches.batch, settings_.batches.length}] {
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
