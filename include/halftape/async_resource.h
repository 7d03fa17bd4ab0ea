#pragma once

#include <halftape/memory.h>

#include <memory>

#pragma GCC visibility push(default)
namespace halftape {

/// A resource over `cudaMallocAsync`, for `set_memory_resource(device, ...)`. It draws on `cuda_mem_pool`, a
/// `cudaMemPool_t` that must outlive it, or by default on the device's current pool. So what halftape gives
/// back is there for the host's own allocations, and giving it back does not wait for the device.
std::shared_ptr<MemoryResource> make_cuda_async_resource(Device device, void* cuda_mem_pool = nullptr);

}  // namespace halftape
#pragma GCC visibility pop
