#pragma once

#include <halftape/dry_run.h>

#include "core/export.h"

// Which device a plan is about, and whether it has room.

namespace halftape {

/// The GPU that holds the most of the model's tensors, else the CPU. With no tensors, the default device.
Device device_of(const nn::Module& model);
/// The same, but by what a dry run of the step allocates too. It warns if that leaves a GPU unplanned.
Device device_to_plan(const nn::Module* model, const Step& step);

/// For a device that this machine has.
HT_EXPORT void warn_if_not_free(Device device, std::size_t budget_bytes);

}  // namespace halftape
