#pragma once

#include <halftape/tracking.h>

#include <optional>

#include "io/file.h"
#include "job/settings.h"

namespace halftape::train {

inline constexpr const char* resolved_config_name = "resolved_config.yaml";

/// The folder that a job saves to. While this lives, no other job can have it.
class OutFolder {
 public:
  /// Throws if saving there would lose another model. It changes nothing.
  static void check_free(const io::Path& path, const JobOptions& options);
  OutFolder(const io::Path& path, const JobOptions& options, const config::Config& resolved);

  const io::Path& path() const { return path_; }
  /// Whether it is the one that the job resumed from.
  bool is_resumed() const { return resumed_; }
  /// Nothing if the host has a run of its own.
  std::optional<tracking::Run> track(std::int64_t steps_taken) const;

 private:
  io::Path path_;
  io::File lock_;
  bool resumed_;
  bool has_had_a_job_;
};

}  // namespace halftape::train
