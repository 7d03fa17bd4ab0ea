#pragma once

#include <halftape/memory.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#pragma GCC visibility push(default)
namespace halftape {

enum class MemoryPressure { normal, warning, critical };

struct MemoryStatus {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  std::size_t live_bytes = 0;
  std::size_t reserved_bytes = 0;
  std::size_t peak_bytes = 0;  ///< 0 without peak tracking.
  MemoryPressure pressure = MemoryPressure::normal;
};

/// What happened to the live bytes during one monitored scope.
struct MemoryReport {
  std::string name;
  std::size_t peak_bytes = 0;  ///< 0 without peak tracking.
  std::int64_t delta_bytes = 0;
  MemoryBreakdown at_peak = {};
};

struct MemoryManagerOptions {
  Device device = default_device();
  /// Pressure is `warning` or `critical` when fewer bytes than these are free.
  std::size_t warning_threshold = 2 * GiB;
  std::size_t critical_threshold = 1 * GiB;
  bool track_peak = true;
  /// Receives each monitor's report as its scope ends. When empty, the report is logged at `info`.
  std::function<void(const MemoryReport&)> on_report = {};
};

/// Watches how much of one device is free.
class MemoryManager {
 public:
  explicit MemoryManager(MemoryManagerOptions options = {}) : options_(std::move(options)) {}
  /// The one that monitors use unless given another. Set its options before starting threads.
  static MemoryManager& global();

  MemoryManagerOptions& options() { return options_; }
  const MemoryManagerOptions& options() const { return options_; }

  MemoryStatus check_memory() const;
  /// Releases the cache if memory is under a threshold, and returns the status after that.
  MemoryStatus relieve_pressure() const;

 private:
  MemoryManagerOptions options_;
};

/// A named scope. On entry and exit it relieves pressure and warns if that was not enough; on exit it
/// reports. An `OutOfMemory` thrown inside carries its name. Monitors nest.
class MemoryMonitor {
 public:
  [[nodiscard]] explicit MemoryMonitor(std::string name,
                                       const MemoryManager& manager = MemoryManager::global());
  ~MemoryMonitor();
  MemoryMonitor(const MemoryMonitor&) = delete;
  MemoryMonitor& operator=(const MemoryMonitor&) = delete;

  /// The peak and the delta so far.
  MemoryReport report() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Returns `fn` wrapped so that each call runs under a `MemoryMonitor`.
template <class Fn>
[[nodiscard]] auto monitor_memory(std::string name, Fn fn,
                                  const MemoryManager& manager = MemoryManager::global()) {
  return detail::ScopedCall(std::move(fn),
                            [name = std::move(name), manager] { return MemoryMonitor(name, manager); });
}

}  // namespace halftape
#pragma GCC visibility pop
