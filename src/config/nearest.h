#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/node.h"
#include "core/export.h"

// What somebody who typed an unknown name may have meant.

namespace halftape::config {

/// The one that is spelt most like `typed`, is a part of it, or is what other trainers call by that name.
HT_EXPORT std::string nearest_name(std::string_view typed, const std::vector<std::string>& names);

/// Such as " (did you mean optimizer.lr?)". Empty if no path under `root` is close to `typed`.
std::string suggest_path(const Node& root, std::string_view typed);

}  // namespace halftape::config
