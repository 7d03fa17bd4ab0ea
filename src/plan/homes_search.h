#pragma once

#include <halftape/plan.h>

#include <functional>
#include <optional>
#include <vector>

#include "nn/homes.h"

namespace halftape {

/// Chooses homes and a schedule together. Arrays leave in stages, those whose copies cost least first: frozen
/// weights, optimiser state, gradients, trained weights. Each stage is planned, and the fastest that fits
/// wins.
struct HT_EXPORT HomesSearch {
  /// Calls `use` with a planner for the step under those homes, which may or may not offload activations.
  using WithPlanner =
      std::function<void(const Homes&, bool offload, const std::function<void(Planner&)>& use)>;

  struct Result {
    /// Nothing if none fits the budget.
    std::optional<Plan> fastest;
    /// The plan for the least budget, which is its own. Only if it was wanted.
    std::optional<Plan> least;
  };

  Result run(std::optional<std::size_t> budget, bool wants_least) const;

  WithPlanner with_planner;
  Device device;
  MovableBytes movable;
  bool offload = true;
  /// See `PlanOptions::host_budget`.
  std::optional<std::size_t> host_budget = {};
};

}  // namespace halftape
