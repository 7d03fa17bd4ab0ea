#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

// Part of the library halftape::train.

#pragma GCC visibility push(default)
namespace halftape::tracking {

using Metrics = std::vector<std::pair<std::string, double>>;

struct RunOptions {
  /// For a run that carries on from a saved step: what was logged after that step no longer counts.
  std::optional<std::int64_t> resume_after = {};
};

/// Where metrics go. Derive from it for a place of your own. Calls come one at a time.
class Sink {
 public:
  virtual ~Sink() = default;
  /// Called once, and only on rank 0. Open files here.
  virtual void start(const RunOptions& /*options*/) {}
  virtual void write(std::int64_t step, const Metrics& metrics) = 0;
};

/// Appends one JSON object to the file for each call, with `step`, `time` and the metrics.
std::shared_ptr<Sink> json_lines(const std::filesystem::path& file);
/// Writes a new TensorBoard event file in the folder.
std::shared_ptr<Sink> tensorboard(const std::filesystem::path& folder);

/// While it lives, `log` and every `Trainer` write to its sinks. A process has one at a time. On any rank but
/// 0 it is inactive.
class Run {
 public:
  [[nodiscard]] explicit Run(std::vector<std::shared_ptr<Sink>> sinks, const RunOptions& options = {});
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
};

/// Whether a run is active.
bool run_exists();
/// Does nothing without an active run. A sink that throws is dropped with a warning, so training goes on.
void log(std::int64_t step, const Metrics& metrics);

}  // namespace halftape::tracking
#pragma GCC visibility pop
