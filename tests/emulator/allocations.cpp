#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "emulator/guarded_memory.h"
#include "emulator/runtime.h"

// The runtime's calls that allocate and copy memory.

using namespace halftape::emulator;

/// It caches nothing.
struct CUmemPoolHandle_st {  // NOLINT(readability-identifier-naming): the runtime's name
  int device = 0;
};

namespace {

constexpr std::size_t capacity_bytes = std::size_t{16} << 30;
constexpr std::size_t allocation_alignment = 256;

struct Allocation {
  std::unique_ptr<GuardedMemory> memory;
  cudaMemPool_t pool = nullptr;
};

/// By address, highest first. Never destroyed: static tensors are freed after statics.
auto& allocations = *new std::map<const void*, Allocation, std::greater<>>;

/// Null for the host's pageable memory.
const GuardedMemory* memory_at(const void* address) {
  const auto found = allocations.lower_bound(address);
  if (found == allocations.end()) return nullptr;
  const GuardedMemory* memory = found->second.memory.get();
  return address <= std::to_address(memory->bytes().end()) ? memory : nullptr;
}

bool holds(const GuardedMemory& memory, const void* first, std::size_t bytes) {
  return static_cast<const std::byte*>(first) + bytes <= std::to_address(memory.bytes().end());
}

/// On a device, and if there is a pool, from that.
std::size_t used_bytes(int device, cudaMemPool_t pool = nullptr) {
  std::size_t total = 0;
  for (const auto& [address, allocation] : allocations) {
    if (allocation.memory->device() == device && (pool == nullptr || pool == allocation.pool))
      total += allocation.memory->bytes().size();
  }
  return total;
}

cudaError_t allocate(void** address, std::size_t bytes, int device, cudaMemPool_t pool = nullptr) {
  return runtime_call([&] {
    require(bytes <= capacity_bytes - used_bytes(device), cudaErrorMemoryAllocation);
    const char* kind = device == no_device ? "pinned memory" : "device memory";
    auto memory = std::make_unique<GuardedMemory>(kind, bytes, allocation_alignment, device);
    *address = memory->bytes().data();
    allocations[*address] = {std::move(memory), pool};
  });
}

cudaError_t wait_and_free(void* address, bool pinned) {
  return runtime_call([&] {
    if (address == nullptr) return;
    require(allocations.contains(address) && (memory_at(address)->device() == no_device) == pinned);
    for (int device = 0; device < device_count; ++device) {
      if (pinned || device == memory_at(address)->device()) finish_device(device);
    }
    allocations.erase(address);
  });
}

}  // namespace

bool halftape::emulator::is_device_memory(const void* first, std::size_t bytes) {
  const GuardedMemory* memory = memory_at(first);
  return memory != nullptr && memory->device() == current_device && holds(*memory, first, bytes);
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudaError_t cudaMalloc(void** address, std::size_t bytes) { return allocate(address, bytes, current_device); }
cudaError_t cudaMallocHost(void** address, std::size_t bytes) { return allocate(address, bytes, no_device); }
cudaError_t cudaHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  return allocate(address, bytes, no_device);
}

cudaError_t cudaFree(void* address) { return wait_and_free(address, false); }
cudaError_t cudaFreeHost(void* address) { return wait_and_free(address, true); }

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return runtime_call([&] {
    *total = capacity_bytes;
    *free = capacity_bytes - used_bytes(current_device);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return runtime_call([&] {
    *attributes = {};
    const GuardedMemory* memory = memory_at(address);
    if (memory == nullptr) return;
    attributes->device = memory->device();
    attributes->type = memory->device() == no_device ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  });
}

/// Pageable memory is read at once, and a copy to it has landed on return. All else waits its turn.
cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return runtime_call([&] {
    if (bytes == 0) return;
    const GuardedMemory* to = memory_at(target);
    const GuardedMemory* from = memory_at(source);
    require((to == nullptr || holds(*to, target, bytes)) && (from == nullptr || holds(*from, source, bytes)));
    std::vector<char> staged;
    if (from == nullptr && current_device != reads_pageable_memory)
      staged.assign(static_cast<const char*>(source), static_cast<const char*>(source) + bytes);
    const std::array devices{to != nullptr ? to->device() : no_device,
                             from != nullptr ? from->device() : no_device};
    submit(stream, [=, staged = std::move(staged)] {
      const DeviceAccess writes(devices[0]);
      const DeviceAccess reads(devices[1]);
      std::memcpy(target, staged.empty() ? source : staged.data(), bytes);
    });
    if (to == nullptr) finish_stream(stream);
  });
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  static std::array<CUmemPoolHandle_st, device_count> defaults;
  return runtime_call([&] { *pool = &(defaults.at(device) = {device}); });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return runtime_call([&] { *pool = new CUmemPoolHandle_st{properties->location.id}; });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return runtime_call([&] { delete pool; });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return runtime_call([&] {
    require(attribute == cudaMemPoolAttrUsedMemCurrent || attribute == cudaMemPoolAttrReservedMemCurrent,
            cudaErrorNotSupported);
    *static_cast<std::uint64_t*>(value) = used_bytes(pool->device, pool);
  });
}

cudaError_t cudaMallocFromPoolAsync(void** address, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t /*stream*/) {
  return allocate(address, bytes, pool->device, pool);
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return runtime_call([&] {
    require(allocations.contains(address));
    submit(stream, [address] { allocations.erase(address); });
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
