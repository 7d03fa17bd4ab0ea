#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace halftape {

/// Where this thread is in its Philox sequence. Each random op, on any device, takes one position.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t position = 0;

  bool operator==(const RandomState&) const = default;
};

/// Restarts this thread's sequence. Every thread begins with seed 0.
void manual_seed(std::uint64_t seed);
RandomState random_state();
void set_random_state(RandomState state);

}  // namespace halftape
#pragma GCC visibility pop
