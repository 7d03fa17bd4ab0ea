#pragma once

#include <halftape/plan.h>

namespace halftape {

/// What a plan is for: a model and its chain, a model that has none, or with no model this thread's regions.
struct Subject {
  /// With no name, the chain is the `Sequential` that spreads the most weights over its blocks.
  static Subject of(nn::Module& model, const std::optional<std::string>& chain_name);
  static Subject of(nn::Module& model, const Plan& plan);

  /// Its present choices, in a plan with no figures.
  Plan schedule() const;
  Plan keeping_everything() const;
  /// A schedule that does not fit changes nothing. With `names_all`, observers are told of every region.
  void set_schedule(const Plan& plan, bool names_all = false) const;

  nn::Module* model = nullptr;
  nn::Sequential* chain = nullptr;
  std::string chain_name = {};
};

}  // namespace halftape
