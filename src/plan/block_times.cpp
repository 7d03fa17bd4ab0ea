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
  const auto& [shape, dtype, device] = call.input;
  const Tensor x =
      is_floating(dtype) ? randn(shape, {dtype, device, call.requires_grad}) : zeros(shape, {dtype, device});
  Tensors inputs = block.parameters();
  inputs.push_back(x);
  std::erase_if(inputs, [](const Tensor& tensor) { return !tensor.requires_grad(); });

  BlockTimes best;
  for (int run = 0; run < 3; ++run) {
    synchronize(device);
    const auto lap = [start = Clock::now(), where = device] {
      synchronize(where);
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

}  // namespace

void measure_block_times(const PlannedChain& chain, ChainProfile& profile) {
  check(!is_dry_run(), "plan: measure_time needs a real model, outside any DryRun");
  const ScopedSchedule restored(chain, chain.schedule());
  const ScopedValue random(execution_state().random, random_state());
  double counted = 0;
  double measured = 0;
  nn::preserving_buffers(*chain.blocks, [&] {
    for (std::size_t i = 0; i < profile.options.size(); ++i) {
      ChainModel::Block& block = profile.model.blocks[i];
      counted += static_cast<double>(block.options[0].cost);
      for (std::size_t k = 0; k < block.options.size(); ++k) {
        (*chain.blocks)[i].set_save_option(profile.options[i][k]);
        const BlockTimes times = time_block((*chain.blocks)[i], profile.calls[i]);
        // Noise must not make recomputing look cheaper than keeping.
        block.options[k].cost = std::max(profile.passes * times.both, k > 0 ? block.options[0].cost + 1 : 0);
        if (k == 0) block.plain_cost = profile.passes * times.forward;
      }
      measured += static_cast<double>(block.options[0].cost);
    }
  });
  profile.other_cost =
      static_cast<std::int64_t>(static_cast<double>(profile.other_cost) * measured / std::max(counted, 1.0));
}

}  // namespace halftape
