#pragma once

#include <halftape/config/instantiate.h>

#include <map>
#include <string>

namespace halftape::config {

using Targets = std::map<std::string, Factory>;

/// halftape's own types, under their C++ names with dots for colons.
Targets builtin_targets();
/// Those of them that are in `nn`.
Targets module_targets();

}  // namespace halftape::config
