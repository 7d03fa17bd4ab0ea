#pragma once

namespace halftape::cli {

/// From now on Ctrl-C, SIGTERM and SIGHUP only leave a note. Another, a second or more later, ends the
/// process.
void defer_interrupts();
/// The signal that was deferred, or 0.
int pending_interrupt();

}  // namespace halftape::cli
