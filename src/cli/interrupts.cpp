#include "cli/interrupts.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <utility>

namespace halftape::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<int> pending = 0;
std::atomic<Clock::time_point> pending_since{};
std::string first_notice;

void note(int signal) {
  // Launchers such as `timeout` deliver one interrupt twice, to the process and to its group.
  if (pending == 0) {
    pending_since = Clock::now();
    pending = signal;
    const int interrupted_errno = errno;
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, first_notice.data(), first_notice.size());
    errno = interrupted_errno;
  } else if (Clock::now() - pending_since.load() > std::chrono::seconds(1)) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

}  // namespace

void defer_interrupts(std::string notice) {
  first_notice = std::move(notice);
  std::signal(SIGINT, note);
  std::signal(SIGTERM, note);
  if (std::signal(SIGHUP, note) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // As under nohup.
}

int pending_interrupt() { return pending; }

}  // namespace halftape::cli
