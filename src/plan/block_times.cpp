#include <halftape/factories.h>

#include <algorithm>
#include <chrono>

#include "core/check.h"
#include "nn/preserved_buffers.h"
#include "plan/profile.h"
#include "saving/casts.h"

namespace halftape {
namespace {

struct BlockTimes {
  std::int64_t forward = std::numeric_limits<std::int64_t>::max();
  std::int64_t both = std::numeric_limits<std::int64_t>::max();
};

/// The best of a few runs, on made-up input. `grad` leaves the model's own gradients alone.
BlockTimes time_block(nn::Module& block, const BlockCall& call) {
  using Clock = std::chrono::steady_clock;
  const Shape& shape = call.input.shape;
  const DType dtype = call.input.dtype;
  const Device device = call.input.device;
  const Tensor x =
      is_floating(dtype) ? randn(shape, {dtype, device, call.requires_grad}) : zeros(shape, {dtype, device});
  Tensors inputs = block.parameters();
  inputs.push_back(x);
  std::erase_if(inputs, [](const Tensor& tensor) { return !tensor.requires_grad(); });

  BlockTimes best;
  for (int run = 0; run < 3; ++run) {
    synchronize(device);
    const auto lap = [start = Clock::now(), device] {
      synchronize(device);
      return std::chrono::nanoseconds(Clock::now() - start).count();
    };
    Tensor y;
    {
      const AutocastScope autocast(call.autocast);
      y = block(x);
    }
    best.forward = std::min(best.forward, lap());
    if (y.requires_grad() && !inputs.empty())
      grad({y}, inputs, {.grad_outputs = {ones_like(y)}, .allow_unused = true});
    best.both = std::min(best.both, lap());
  }
  return best;
}

void time_options(nn::Module& block, Unit& unit, int passes) {
  const SaveOption before = block.save_option();
  try {
    for (std::size_t i = 0; i < unit.footprints.size(); ++i) {
      if (!unit.footprints[i]) continue;
      block.set_save_option(unit.options[i]);
      const BlockTimes times = time_block(block, *unit.block_call);
      unit.footprints[i]->cost = passes * times.both;
      if (i == keep_option) unit.forward_cost = passes * times.forward;
    }
  } catch (...) {
    block.set_save_option(before);
    throw;
  }
  block.set_save_option(before);
}

}  // namespace

void measure_block_times(Profile& profile) {
  check(!is_dry_run(), "plan: measure_time needs a real model, outside any DryRun");
  nn::Sequential& chain = *profile.subject.chain;
  const ScopedValue random(execution_state().random, random_state());
  double counted = 0;
  double measured = 0;
  nn::preserving_buffers(chain, [&] {
    for (PassModel& model : profile.models) {
      for (Unit& unit : model.units) {
        if (unit.footprints.empty()) continue;
        counted += static_cast<double>(unit.footprints[keep_option]->cost);
        time_options(chain[*unit.step], unit, model.passes);
        measured += static_cast<double>(unit.footprints[keep_option]->cost);
      }
    }
  });
  profile.cost *= measured / std::max(counted, 1.0);
}

}  // namespace halftape
