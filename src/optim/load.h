#pragma once

#include <optional>

#include "nn/state_dict.h"
#include "optim/state.h"

// An optimiser's state as named tensors, and back.

namespace halftape::optim {

StateDict state_dict_of(const OptimizerState& state);

/// A load that has been checked, and has not yet changed anything. What was frozen then and now may differ: a
/// parameter takes the state that is stored for it, and starts afresh if there is none.
class HT_EXPORT OptimizerLoad {
 public:
  OptimizerLoad(Optimizer& optimizer, const StoredStateDict& stored);
  OptimizerLoad(const OptimizerLoad&) = delete;
  OptimizerLoad& operator=(const OptimizerLoad&) = delete;

  void apply() const;

 private:
  Optimizer& optimizer_;
  StoredStateDict stored_;
  /// The optimiser's own arrays, and new ones for frozen parameters that have stored state.
  OptimizerState loaded_;
  std::vector<Array> to_clear_;
  std::vector<double> rates_;
  std::optional<CheckedLoad> copies_;
};

}  // namespace halftape::optim
