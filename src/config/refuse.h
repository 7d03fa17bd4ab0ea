#pragma once

#include <halftape/config/config.h>

#include "core/check.h"

namespace halftape::config {

template <class... Parts>
[[noreturn]] void refuse_at(const Config& place, const Parts&... parts) {
  throw ConfigError(concat(place.where(), ": ", parts...));
}

}  // namespace halftape::config
