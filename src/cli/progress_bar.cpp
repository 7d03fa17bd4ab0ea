#include "cli/progress_bar.h"

#include <fmt/core.h>
#include <halftape/memory.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

namespace halftape::cli {

ProgressBar::ProgressBar(std::string heading, std::int64_t done, std::int64_t total)
    : heading_(std::move(heading)),
      done_before_(done),
      total_(total),
      on_terminal_(isatty(STDERR_FILENO) != 0) {
  if (on_terminal_) std::fputs(std::exchange(heading_, {}).c_str(), stderr);
  // The library's messages take the bar's line, and it is drawn again below them.
  log_ = set_log_sink([this](LogLevel level, std::string_view message) {
    if (std::exchange(line_open_, false)) std::fputs("\r\x1b[K", stderr);
    log_(level, message);
  });
}

ProgressBar::~ProgressBar() {
  set_log_sink(log_);
  if (line_open_) std::fputc('\n', stderr);
}

void ProgressBar::show(std::int64_t done, std::string_view status) {
  using namespace std::chrono_literals;
  constexpr std::int64_t width = 20;
  const Clock::time_point now = Clock::now();
  const bool due = on_terminal_ ? now - drawn_ >= 100ms : 10 * done / total_ > 10 * (done - 1) / total_;
  if (!due && done != done_before_ + 1 && done != total_) return;
  drawn_ = now;

  const double elapsed = std::chrono::duration<double>(now - start_).count();
  const auto left = static_cast<std::int64_t>(elapsed / static_cast<double>(done - done_before_) *
                                              static_cast<double>(total_ - done));
  const std::string line =
      fmt::format("[{:.<{}}] {}/{}  {}  {}:{:02} left", std::string(width * done / total_, '#'), width, done,
                  total_, status, left / 60, left % 60);
  line_open_ = on_terminal_;
  // Unlike fmt::print, this does not end the run when nobody is reading.
  std::fputs((on_terminal_ ? '\r' + line + "\x1b[K" : std::exchange(heading_, {}) + line + '\n').c_str(),
             stderr);
}

void ProgressBar::say(const std::string& line) {
  if (std::exchange(line_open_, false)) std::fputs("\r\x1b[K", stderr);
  std::fputs((std::exchange(heading_, {}) + line + '\n').c_str(), stderr);
}

void show_download(const std::string& file, std::uint64_t bytes, std::uint64_t total_bytes) {
  static std::pair<std::string, std::uint64_t> shown;
  const bool on_terminal = isatty(STDERR_FILENO) != 0;
  const std::uint64_t parts = on_terminal ? 200 : total_bytes > 64 * MiB ? 10 : 1;
  const std::pair now(file, total_bytes > 0 ? parts * bytes / total_bytes : 0);
  if (std::exchange(shown, now) == now || (now.second == 0 && parts == 1)) return;
  const std::string line =
      fmt::format("Downloading {}: {} of {}", file, format_bytes(bytes), format_bytes(total_bytes));
  const char* end = !on_terminal || bytes == total_bytes ? "\n" : "";
  std::fputs(((on_terminal ? '\r' + line + "\x1b[K" : line) + end).c_str(), stderr);
}

}  // namespace halftape::cli
