#include <halftape/memory_monitor.h>

#include <cstdlib>
#include <optional>

#include "core/check.h"
#include "core/dry.h"
#include "core/log.h"
#include "memory/peak_watch.h"
#include "memory/scope.h"

namespace halftape {

MemoryManager& MemoryManager::global() {
  static MemoryManager manager;
  return manager;
}

MemoryStatus MemoryManager::check_memory() const {
  const auto [free, total] = memory_resource(options_.device)->capacity(options_.device);
  const MemoryStats stats = memory_stats(options_.device);
  MemoryStatus status{free, total, stats.live_bytes, stats.reserved_bytes,
                      options_.track_peak ? stats.peak_bytes : 0};
  if (free < options_.warning_threshold) status.pressure = MemoryPressure::warning;
  if (free < options_.critical_threshold) status.pressure = MemoryPressure::critical;
  return status;
}

MemoryStatus MemoryManager::relieve_pressure() const {
  const MemoryStatus status = check_memory();
  // A budget has counted on the cache staying as it is.
  if (status.pressure == MemoryPressure::normal || Pool::of(options_.device)->has_budget()) return status;
  empty_cache(options_.device);
  return check_memory();
}

struct MemoryMonitor::State {
  State(std::string name, MemoryManager watcher) : scope(std::move(name)), manager(std::move(watcher)) {}

  /// Says nothing of a level that this scope has already warned of.
  void relieve_pressure() {
    const MemoryStatus status = manager.relieve_pressure();
    if (status.pressure <= warned) return;
    warned = status.pressure;
    const MemoryManagerOptions& options = manager.options();
    const bool critical = status.pressure == MemoryPressure::critical;
    write_log(critical ? LogLevel::critical : LogLevel::warning,
              concat(scope.name(), ": only ", format_bytes(status.free_bytes), " of ",
                     format_bytes(status.total_bytes), " is free on ", options.device,
                     " after releasing the cache, under the threshold of ",
                     format_bytes(critical ? options.critical_threshold : options.warning_threshold)));
  }

  void publish(const MemoryReport& report) const {
    if (dry_state != nullptr) return;
    if (manager.options().on_report) return manager.options().on_report(report);
    write_log(
        LogLevel::info,
        concat(report.name, ": ", watch ? "peak " + format_bytes(report.peak_bytes) + ", " : "", "delta ",
               report.delta_bytes < 0 ? '-' : '+', format_bytes(std::abs(report.delta_bytes))));
  }

  MemoryScope scope;
  MemoryManager manager;
  MemoryPressure warned = MemoryPressure::normal;
  std::size_t live_at_entry = 0;
  std::optional<PeakWatch> watch;
};

MemoryMonitor::MemoryMonitor(std::string name, const MemoryManager& manager)
    : state_(std::make_unique<State>(std::move(name), manager)) {
  state_->relieve_pressure();
  Pool& pool = *Pool::of(manager.options().device);
  state_->live_at_entry = pool.stats().live_bytes;
  if (manager.options().track_peak) state_->watch.emplace(pool);
}

MemoryMonitor::~MemoryMonitor() {
  try {
    state_->publish(report());
    state_->relieve_pressure();
  } catch (...) {
    // The scope may be ending because the device failed, and that error is the one to keep.
  }
}

MemoryReport MemoryMonitor::report() const {
  const Peak peak = state_->watch ? state_->watch->peak() : Peak{};
  const std::size_t live = memory_stats(state_->manager.options().device).live_bytes;
  return {state_->scope.name(), peak.bytes,
          static_cast<std::int64_t>(live) - static_cast<std::int64_t>(state_->live_at_entry), peak.breakdown};
}

}  // namespace halftape
