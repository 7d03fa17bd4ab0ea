#pragma once

#include <halftape/log.h>

namespace halftape {

void write_log(LogLevel level, std::string_view message);

}  // namespace halftape
