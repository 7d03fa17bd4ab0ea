#pragma once

#include <halftape/memory.h>

#include <memory>

namespace halftape {

/// `cudaMalloc`, or aligned host memory.
std::shared_ptr<MemoryResource> make_default_resource(Device device);

std::shared_ptr<MemoryResource> make_pinned_resource();
/// For a dry run: it never runs out, and its addresses lead nowhere.
std::shared_ptr<MemoryResource> make_phantom_resource();

}  // namespace halftape
