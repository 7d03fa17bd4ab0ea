#pragma once

#include <halftape/train/job.h>

#include <memory>

#include "cli/flags.h"

namespace halftape::cli {

struct JobFlags {
  /// Each flag that was given sets its key in `job.settings`.
  train::JobOptions job;
  bool json = false;
};

/// Those that describe the model, the data and the step.
std::shared_ptr<JobFlags> add_job_flags(CLI::App& command);
/// Those of a single run: how it saves memory, and what it writes.
void add_run_flags(CLI::App& command, JobFlags& flags);

}  // namespace halftape::cli
