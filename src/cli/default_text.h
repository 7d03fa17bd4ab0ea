#pragma once

#include <string>

namespace halftape::cli {

/// A diary of 4,000 days, drawn from a grammar so small that a minute's training learns it. It is the same in
/// every build.
std::string default_text();

}  // namespace halftape::cli
