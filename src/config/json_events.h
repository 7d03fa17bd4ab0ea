#pragma once

#include <yaml-cpp/eventhandler.h>

#include <string>

namespace halftape::config {

/// Tells `handler` of valid JSON as a YAML parser would, which would get some of it wrong: escaped surrogate
/// pairs, long keys, tabs. Returns false, having told it nothing, for any other text.
bool replay_json(const std::string& text, YAML::EventHandler& handler);

}  // namespace halftape::config
