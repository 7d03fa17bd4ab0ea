#include "core/log.h"

#include <iostream>
#include <mutex>
#include <utility>

#include "core/check.h"

namespace halftape {
namespace {

void write_to_stderr(LogLevel level, std::string_view message) {
  const char* prefix = level == LogLevel::info ? "" : level == LogLevel::warning ? "warning: " : "critical: ";
  std::cerr << concat("halftape: ", prefix, message, '\n');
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

}  // namespace halftape
