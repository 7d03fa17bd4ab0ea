#pragma once

#include <halftape/log.h>

#include "core/export.h"

namespace halftape {

HT_EXPORT void write_log(LogLevel level, std::string_view message);

}  // namespace halftape
