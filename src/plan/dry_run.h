#pragma once

#include <halftape/dry_run.h>

#include "core/dry.h"

namespace halftape {

/// In FLOPs: those of matmuls, and bytes at about what a device of that kind could compute while it moved
/// them.
double cost_of(const Work& work, Device device);

/// Runs `steps` steps in a dry run of its own, and tells `observer` of them.
void observe_steps(const Step& step, int steps, Device device, DryObserver& observer);

/// `dry_run`, but nothing as soon as the reserved bytes pass `most_bytes`, or if the layout never repeats.
std::optional<DryRunReport> dry_run_within(const Step& step, const DryRunOptions& options,
                                           std::size_t most_bytes);

}  // namespace halftape
