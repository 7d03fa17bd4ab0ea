#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halftape {

/// Both give nothing in a build without libbacktrace.
std::vector<std::uintptr_t> capture_call_stack();
/// The innermost few calls that are neither halftape's nor the standard library's.
std::vector<std::string> users_calls(const std::vector<std::uintptr_t>& stack);

}  // namespace halftape
