#pragma once

#include <halftape/plan.h>

#include "support/chain.h"

namespace halftape {

/// A `FreshPool` that also ends a plan that has no model.
struct FreshPlan {
  explicit FreshPlan(Device device) : pool(device) {}
  ~FreshPlan() { apply_schedule({}); }  // NOLINT(bugprone-exception-escape)
  FreshPlan(const FreshPlan&) = delete;
  FreshPlan& operator=(const FreshPlan&) = delete;

  FreshPool pool;
};

inline Plan least_plan(Planner planner) { return planner.plan(planner.min_budget()); }

}  // namespace halftape
