#pragma once

#include <halftape/log.h>

#include "core/export.h"

namespace halftape {

HT_EXPORT void write_log(LogLevel level, std::string_view message);
/// Unless `warned` is set already. A dry run neither warns nor uses up the warning.
void warn_once(bool& warned, std::string_view message);

}  // namespace halftape
