#pragma once

#include <halftape/plan.h>

namespace halftape {

/// A model's `Sequential` that a plan is for.
struct PlannedChain {
  /// With no name, the one that spreads the most weights over its blocks.
  static PlannedChain find(nn::Module& model, const std::optional<std::string>& name);

  /// Its present options and runs, in a plan with no figures.
  Plan schedule() const;
  /// A schedule that does not fit the chain changes nothing.
  void set_schedule(const Plan& plan) const;

  nn::Sequential* blocks;
  std::string name;
};

/// Gives a chain a schedule until the end of the scope.
class ScopedSchedule {
 public:
  ScopedSchedule(const PlannedChain& chain, const Plan& plan) : chain_(chain), before_(chain.schedule()) {
    chain.set_schedule(plan);
  }
  ~ScopedSchedule() { chain_.set_schedule(before_); }  // NOLINT(bugprone-exception-escape): it fitted before
  ScopedSchedule(const ScopedSchedule&) = delete;
  ScopedSchedule& operator=(const ScopedSchedule&) = delete;

 private:
  const PlannedChain& chain_;
  Plan before_;
};

/// The options that the planner tries for a block. They begin with keeping everything, then a plain
/// checkpoint.
std::vector<nn::SaveOption> options_for(const nn::Module& block, bool offload);

}  // namespace halftape
