#pragma once

#include "autograd/node.h"
#include "core/state.h"
#include "plan/chain.h"
#include "plan/solver.h"

namespace halftape {

/// How a block was called, so that it can be called again alone.
struct BlockCall {
  TensorMeta input;
  bool requires_grad = false;
  AutocastState autocast = {};
};

struct ChainProfile {
  ChainModel model;
  /// Each block's options, in the model's order.
  std::vector<std::vector<nn::SaveOption>> options;
  std::vector<BlockCall> calls;
  /// The peak outside the chain and its head, which no schedule lowers.
  std::int64_t floor = 0;
  /// The cost outside the chain.
  std::int64_t other_cost = 0;
  /// How many times a step runs the chain, as for micro-batches.
  int passes = 0;
  /// The schedules that were profiled, with their measured peaks.
  std::vector<ChainSchedule> uniform;
};

/// Dry-runs the step once for each option, with every block under that option, and watches each block.
ChainProfile profile_chain(const PlannedChain& chain, const Step& step, Device device, bool offload);

/// Replaces the blocks' costs with nanoseconds, from running each alone under each option.
void measure_block_times(const PlannedChain& chain, ChainProfile& profile);

}  // namespace halftape
