#include "cli/progress_bar.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

namespace halftape::cli {

ProgressBar::ProgressBar(std::string heading, std::int64_t total)
    : heading_(std::move(heading)), total_(total), on_terminal_(isatty(STDERR_FILENO) != 0) {
  if (on_terminal_) fmt::print(stderr, "{}", std::exchange(heading_, {}));
}

ProgressBar::~ProgressBar() {
  if (line_open_) std::fputc('\n', stderr);
}

void ProgressBar::show(std::int64_t done, std::string_view status) {
  using namespace std::chrono_literals;
  constexpr std::int64_t width = 20;
  const Clock::time_point now = Clock::now();
  const bool due = on_terminal_ ? now - drawn_ >= 100ms : 10 * done / total_ > 10 * (done - 1) / total_;
  if (!due && done != 1 && done != total_) return;
  drawn_ = now;

  const double elapsed = std::chrono::duration<double>(now - start_).count();
  const auto left =
      static_cast<std::int64_t>(elapsed / static_cast<double>(done) * static_cast<double>(total_ - done));
  const std::string line =
      fmt::format("[{:.<{}}] {}/{}  {}  {}:{:02} left", std::string(width * done / total_, '#'), width, done,
                  total_, status, left / 60, left % 60);
  line_open_ = on_terminal_;
  if (on_terminal_)
    fmt::print(stderr, "\r{}\x1b[K", line);
  else
    fmt::print(stderr, "{}{}\n", std::exchange(heading_, {}), line);
}

}  // namespace halftape::cli
