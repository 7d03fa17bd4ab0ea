#pragma once

#include <halftape/memory.h>

#include <filesystem>

namespace halftape {

/// The host's memory, narrowed by the limit of this process's cgroup (v1 or v2) or of any group above it.
/// `root` is where `proc` and `sys` are found.
MemoryCapacity host_capacity(const std::filesystem::path& root = "/");

}  // namespace halftape
