#include <halftape/timer.h>

#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "core/dry.h"
#include "core/gpu.h"
#include "core/lasting.h"
#include "core/log.h"
#include "core/text.h"

namespace halftape {
namespace {

using Clock = std::chrono::steady_clock;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool switched_on(const char* name, bool fallback) {
  const std::string_view text = environment(name);
  if (const auto number = parse_number<int>(text)) return *number != 0;
  return parse_switch(text).value_or(fallback);
}

std::mutex settings_mutex;
TimerSettings settings_in_force = TimerSettings::from_environment();
thread_local int depth = 0;

TimerSettings current_settings() {
  const std::lock_guard lock(settings_mutex);
  return settings_in_force;
}

}  // namespace

std::atomic<bool> detail::timers_enabled = settings_in_force.enabled;

int process_rank() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "LOCAL_RANK"}) {
    if (const auto rank = parse_number<int>(environment(name)); rank >= 0) return *rank;
  }
  return 0;
}

TimerSettings TimerSettings::from_environment() {
  return {switched_on("TIMER_ENABLED", false), switched_on("TIMER_SHOW_RANK", true),
          switched_on("TIMER_RANK_ZERO_ONLY", false), process_rank()};
}

TimerSettings set_timer_settings(const TimerSettings& settings) {
  const std::lock_guard lock(settings_mutex);
  if (detail::timers_enabled.exchange(settings.enabled) != settings.enabled) switches_revision().advance();
  return std::exchange(settings_in_force, settings);
}

struct Timer::Running {
  std::string label;
  std::uint64_t range;
  Clock::time_point start = Clock::now();
};

void Timer::start(std::string_view name) {
  const TimerSettings settings = current_settings();
  if ((settings.rank_zero_only && settings.rank != 0) || dry_state != nullptr) return;
  std::string label = concat(std::string(4 * depth, ' '),
                             settings.show_rank ? concat("[rank", settings.rank, "] ") : "", '[', name, ']');
  gpu::synchronize_used_devices();  // What was queued before is not this scope's.
  running_ = new Running{std::move(label), gpu::start_range(std::string(name))};
  ++depth;
}

std::optional<double> Timer::finish() noexcept {
  const std::unique_ptr<Running> running(std::exchange(running_, nullptr));
  --depth;
  gpu::synchronize_used_devices();
  const double seconds = std::chrono::duration<double>(Clock::now() - running->start).count();
  gpu::end_range(running->range);
  try {
    write_log(LogLevel::timing, concat(running->label, " time: ", decimals(seconds, 4), " seconds"));
  } catch (...) {
    // An exception may already be leaving the scope.
  }
  return seconds;
}

}  // namespace halftape
