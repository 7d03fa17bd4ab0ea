#pragma once

#include <functional>
#include <string_view>

#pragma GCC visibility push(default)
namespace halftape {

/// `timing` is for a `Timer`'s lines.
enum class LogLevel { timing, info, warning, critical };

using LogSink = std::function<void(LogLevel, std::string_view)>;

/// Replaces the only route by which the library prints, and returns the sink it replaces.
/// The first sink writes to stderr; an empty one discards.
LogSink set_log_sink(LogSink sink);

}  // namespace halftape
#pragma GCC visibility pop
