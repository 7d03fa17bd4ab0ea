#pragma once

#include <halftape/nn/sequential.h>

#include <cstdint>
#include <vector>

namespace halftape {

/// A chain's memory and costs, as plain numbers. Every peak leaves out what earlier blocks keep.
struct ChainModel {
  struct Option {
    /// From its forward to its backward, with its input if it saves that.
    std::int64_t kept = 0;
    /// With its input and output, but not what the step holds around the chain.
    std::int64_t forward_peak = 0;
    /// With all that the step holds by then, such as the gradients of later blocks.
    std::int64_t backward_peak = 0;
    /// Of forward and backward.
    std::int64_t cost = 0;
    /// It saves nothing inside a run, as with offload.
    bool outside_runs_only = false;
  };

  struct Block {
    std::int64_t input = 0;
    /// Of a forward that keeps nothing.
    std::int64_t plain_peak = 0;
    std::int64_t plain_cost = 0;
    /// What the step holds as backward reaches this block. A run that ends here replays on top of it.
    std::int64_t waiting = 0;
    std::vector<Option> options = {};
  };

  std::vector<Block> blocks;
  /// What the step holds around the first forward.
  std::int64_t before = 0;
  /// Between the last block's forward and its backward: the head and the loss.
  std::int64_t head_peak = 0;
};

struct ChainSchedule {
  std::int64_t peak = 0;
  std::int64_t cost = 0;
  /// An index into each block's options.
  std::vector<int> options = {};
  std::vector<nn::CheckpointRun> runs = {};
};

inline constexpr std::size_t max_chain_blocks = 512;

/// The curve of cost against memory, cheapest first: for each peak, the cheapest schedule among those that
/// hold a checkpoint until its backward. Where a curve has too many points, evenly spread ones stand for it.
std::vector<ChainSchedule> solve_chain(const ChainModel& chain);

}  // namespace halftape
