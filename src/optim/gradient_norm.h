#pragma once

#include "optim/state.h"

namespace halftape::optim {

/// A step's first pass. Each chunk of each gradient has its own place among the sums, so the norm depends
/// neither on where the gradients wait nor on the order in which they come. Of gradients in shards each rank
/// measures its own parts, and the ranks then exchange those sums.
class GradientNorm {
 public:
  using Parameter = OptimizerState::Parameter;

  /// Makes room for the sums of those parameters.
  GradientNorm(const OptimizerState& state, const OptimizerState::Selection& covered);

  /// For when some of them may never be measured.
  void clear() const;
  void measure(const OptimizerState::Selection& chosen) const;
  void decide(const Decision& decision, const Scaling& scaling, bool counts_step) const;
  /// From one gradient alone, which is not scaled. It counts no step.
  void decide_for(const Parameter& parameter, const Decision& decision) const;

 private:
  double* sums_of(const Parameter& parameter) const;
  void decide_from(const double* sums, std::int64_t chunks, const Decision& decision, const Scaling& scaling,
                   bool counts_step) const;

  const OptimizerState& state_;
  /// By position.
  std::vector<std::int64_t> first_chunk_;
  std::int64_t chunks_ = 0;
  /// Null if no gradient is in shards. Their sums come last, from `first_sharded_` on.
  const Sharding* sharding_ = nullptr;
  std::int64_t first_sharded_ = 0;
  /// The bits of doubles, since a GPU has no such type of array.
  Array sums_;
};

}  // namespace halftape::optim
