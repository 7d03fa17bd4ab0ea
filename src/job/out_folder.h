#pragma once

#include <halftape/tracking.h>
#include <halftape/train/training_state.h>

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
  /// `source` is the folder that the weights came from, if any. Its other files go with each save.
  OutFolder(const io::Path& path, const io::Path& source, const JobOptions& options,
            const config::Config& resolved);

  const io::Path& path() const { return path_; }
  /// Whether it is the one that the job resumed from.
  bool is_resumed() const { return resumed_; }
  /// Nothing if the host has a run of its own.
  std::optional<tracking::Run> track(std::int64_t steps_taken) const;
  /// To `path()`, or to another folder when that has failed.
  void save(const io::Path& folder, const nn::Module& model, const Trainer& trainer,
            SaveStateOptions options);

 private:
  io::Path path_;
  io::File lock_;
  bool resumed_;
  bool has_had_a_job_;
  /// Until the first save: it holds a model that this job replaces.
  bool holds_another_model_ = false;
  TokenizerFiles companions_;
};

}  // namespace halftape::train
