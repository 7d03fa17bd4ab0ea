#include "cli/interrupts.h"

#include <atomic>
#include <chrono>
#include <csignal>

namespace halftape::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<int> pending = 0;
std::atomic<Clock::time_point> pending_since{};

void note(int signal) {
  // Launchers such as `timeout` deliver one interrupt twice, to the process and to its group.
  if (pending == 0) {
    pending_since = Clock::now();
    pending = signal;
  } else if (Clock::now() - pending_since.load() > std::chrono::seconds(1)) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

}  // namespace

void defer_interrupts() {
  std::signal(SIGINT, note);
  std::signal(SIGTERM, note);
  if (std::signal(SIGHUP, note) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // As under nohup.
}

int pending_interrupt() { return pending; }

}  // namespace halftape::cli
