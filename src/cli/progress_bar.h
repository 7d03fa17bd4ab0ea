#pragma once

#include <halftape/log.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace halftape::cli {

/// On stderr. A terminal gets one line that is redrawn; a log gets a line for each tenth of the way.
class ProgressBar {
 public:
  /// In a log the heading waits for the first step, so that a run which cannot start leaves only its error.
  ProgressBar(std::string heading, std::int64_t done, std::int64_t total);
  /// Ends the line, so that an error starts on its own.
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(std::int64_t done, std::string_view status);
  /// Writes a line that stays, above the bar.
  void say(const std::string& line);

 private:
  using Clock = std::chrono::steady_clock;

  std::string heading_;
  std::int64_t done_before_;
  std::int64_t total_;
  bool on_terminal_;
  LogSink log_;
  bool line_open_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_;
};

/// On stderr: a line that is redrawn on a terminal, and in a log a few for each file.
void show_download(const std::string& file, std::uint64_t bytes, std::uint64_t total_bytes);

}  // namespace halftape::cli
