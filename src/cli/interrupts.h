#pragma once

#include <string>

namespace halftape::cli {

/// From now on Ctrl-C, SIGTERM and SIGHUP only leave a note. Another, a second or more later, ends the
/// process. The first writes `notice` to stderr at once.
void defer_interrupts(std::string notice);
/// The signal that was deferred, or 0.
int pending_interrupt();

}  // namespace halftape::cli
