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

/// Those that describe the model, the data and the step.
std::shared_ptr<JobFlags> add_job_flags(CLI::App& command);
/// Those of a single run: how it saves memory, and what it writes.
void add_run_flags(CLI::App& command, JobFlags& flags);
/// `path` must outlive the command.
void add_path_flag(CLI::App& command, const char* flag, std::filesystem::path& path, const char* type,
                   const char* help);

/// For CLI11: what is wrong with a size in bytes, if anything.
std::string check_size(const std::string& text);

}  // namespace halftape::cli
