#include "core/log.h"

#include <array>
#include <iostream>
#include <mutex>
#include <utility>

#include "core/check.h"

#include "core/dry.h"

namespace halftape {
namespace {

void write_to_stderr(LogLevel level, std::string_view message) {
  constexpr std::array prefixes{"", "halftape: ", "halftape: warning: ", "halftape: critical: "};
  std::cerr << concat(prefixes.at(static_cast<std::size_t>(level)), message, '\n');
}

struct Logger {
  std::mutex mutex;
  LogSink sink = write_to_stderr;
};

Logger& logger() {
  static Logger instance;
  return instance;
}

}  // namespace

LogSink set_log_sink(LogSink sink) {
  const std::lock_guard lock(logger().mutex);
  return std::exchange(logger().sink, std::move(sink));
}

void write_log(LogLevel level, std::string_view message) {
  std::unique_lock lock(logger().mutex);
  const LogSink sink = logger().sink;
  lock.unlock();  // The sink may call back into the library.
  if (sink) sink(level, message);
}

void warn_once(bool& warned, std::string_view message) {
  if (dry_state == nullptr && !std::exchange(warned, true)) write_log(LogLevel::warning, message);
}

}  // namespace halftape
