#pragma once

#include "config/node.h"

namespace halftape::config {

inline constexpr const char* merge_key = "<<";

/// One document of JSON or YAML, within the limits of node.h. `name` is for messages.
NodePointer parse_yaml(std::string_view text, const std::string& name);
std::string emit_yaml(const Node& node);

}  // namespace halftape::config
