#include "core/state.h"

#include "core/capture.h"

namespace halftape {

ExecutionState& execution_state() {
  thread_local ExecutionState state;
  return state;
}

RandomState draw_random() {
  RandomState& random = execution_state().random;
  return {random.seed, random.position++};
}

SavePolicy save_policy() { return execution_state().saving; }
SaveScope::SaveScope(SavePolicy policy) : previous_(std::exchange(execution_state().saving, policy)) {}
SaveScope::~SaveScope() { execution_state().saving = previous_; }

void manual_seed(std::uint64_t seed) { set_random_state({.seed = seed}); }
RandomState random_state() { return execution_state().random; }
void set_random_state(RandomState state) {
  interrupt_capture("sets the random state");
  execution_state().random = state;
}

}  // namespace halftape
