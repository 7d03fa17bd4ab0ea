#include <halftape/dry_run.h>
#include <halftape/timer.h>
#include <halftape/tracking.h>

#include <mutex>

#include "core/check.h"
#include "core/log.h"

namespace halftape::tracking {
namespace {

std::recursive_mutex run_mutex;  // A sink may ask whether a run exists.
const Run* active_run = nullptr;
std::vector<std::shared_ptr<Sink>> active_sinks;

}  // namespace

Run::Run(std::vector<std::shared_ptr<Sink>> sinks, const RunOptions& options) {
  if (process_rank() != 0) return;
  const std::lock_guard lock(run_mutex);
  check(active_run == nullptr, "Run: another run is still active");
  for (const auto& sink : sinks) {
    check(sink != nullptr, "Run: a sink is null");
    sink->start(options);
  }
  active_sinks = std::move(sinks);
  active_run = this;
}

Run::~Run() {
  const std::lock_guard lock(run_mutex);
  if (active_run != this) return;
  active_run = nullptr;
  active_sinks.clear();
}

bool run_exists() {
  const std::lock_guard lock(run_mutex);
  return active_run != nullptr && !is_dry_run();
}

void log(std::int64_t step, const Metrics& metrics) {
  if (is_dry_run()) return;
  const std::lock_guard lock(run_mutex);
  std::erase_if(active_sinks, [&](const std::shared_ptr<Sink>& sink) {
    try {
      sink->write(step, metrics);
      return false;
    } catch (const std::exception& error) {
      write_log(LogLevel::warning, concat("a sink gets no metrics from step ", step, " on: ", error.what()));
      return true;
    }
  });
}

}  // namespace halftape::tracking
