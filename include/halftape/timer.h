#pragma once

#include <halftape/scoped_call.h>

#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#pragma GCC visibility push(default)
namespace halftape {

/// From the first of `RANK`, `OMPI_COMM_WORLD_RANK`, `PMIX_RANK`, `PMI_RANK` and `LOCAL_RANK`; else 0.
int process_rank();

struct TimerSettings {
  bool enabled = false;
  bool show_rank = true;
  bool rank_zero_only = false;
  int rank = 0;

  /// From `TIMER_ENABLED`, `TIMER_SHOW_RANK`, `TIMER_RANK_ZERO_ONLY` and `process_rank()`.
  static TimerSettings from_environment();
};

/// The settings start as the environment's. Returns those that it replaces.
TimerSettings set_timer_settings(const TimerSettings& settings);

struct TimerOptions {
  /// Switches this timer on or off, whatever the settings say.
  std::optional<bool> enabled = {};
};

namespace detail {
extern std::atomic<bool> timers_enabled;
}

/// Logs how long a scope took, indented by how many of this thread's timers enclose it, and marks it as an
/// NVTX range. It waits for every GPU in use as it starts and stops. When it is off it does none of that.
class Timer {
 public:
  [[nodiscard]] explicit Timer(std::string_view name, TimerOptions options = {}) {
    if (options.enabled.value_or(detail::timers_enabled.load(std::memory_order_relaxed))) start(name);
  }
  ~Timer() { stop(); }
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  /// Ends the scope early, on the thread that began it. Gives the seconds, unless it was off or has stopped.
  std::optional<double> stop() noexcept { return running_ != nullptr ? finish() : std::nullopt; }

 private:
  struct Running;

  void start(std::string_view name);
  std::optional<double> finish() noexcept;

  Running* running_ = nullptr;  // Owned. A unique_ptr would put a call in the destructor of one that is off.
};

/// Returns `fn` wrapped so that each call runs under a `Timer`.
template <class Fn>
[[nodiscard]] auto timed(std::string name, Fn fn, TimerOptions options = {}) {
  return detail::ScopedCall(std::move(fn),
                            [name = std::move(name), options] { return Timer(name, options); });
}

}  // namespace halftape
#pragma GCC visibility pop
