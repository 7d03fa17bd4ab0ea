#pragma once

#include <string_view>

namespace halftape::cli {

/// The README and the manual, which the build embeds.
std::string_view default_text();

}  // namespace halftape::cli
