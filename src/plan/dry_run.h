#pragma once

#include <halftape/dry_run.h>

#include "autograd/variables.h"
#include "plan/cost.h"

namespace halftape {

/// A dry run in which steps are watched. It puts back the variables that they assign, and has no cap.
class DrySteps {
 public:
  explicit DrySteps(Device device) { set_memory_budget(device, as_needed); }

 private:
  DryRun dry_;
  RestoredVariables variables_;
};

/// `dry_run`, but nothing as soon as the reserved bytes and a `margin` pass `most_bytes`.
std::optional<DryRunReport> dry_run_within(const Step& step, const DryRunOptions& options,
                                           std::size_t most_bytes, std::size_t margin = 0);

}  // namespace halftape
