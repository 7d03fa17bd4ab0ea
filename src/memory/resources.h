#pragma once

#include <halftape/memory.h>

#include <memory>

namespace halftape {

/// `cudaMalloc`, or aligned host memory.
std::shared_ptr<MemoryResource> make_default_resource(Device device);

}  // namespace halftape
