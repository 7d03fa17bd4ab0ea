#pragma once

#include <halftape/train/job.h>

#include <CLI/CLI.hpp>
#include <memory>

namespace halftape::cli {

struct JobFlags {
  /// Each flag that was given sets its key in `job.settings`.
  train::JobOptions job;
  bool json = false;
};

std::shared_ptr<JobFlags> add_job_flags(CLI::App& command);

}  // namespace halftape::cli
