#include "memory/resources.h"

#include <sys/mman.h>

#include <cstdlib>

#include "core/gpu.h"
#include "memory/host_capacity.h"

namespace halftape {
namespace {

class HostResource final : public MemoryResource {
 public:
  void* allocate(std::size_t bytes, const Stream& stream) override {
    constexpr std::size_t huge_page = 2 * MiB;
    const bool large = bytes >= huge_page;
    // Linux would promise the memory anyway, and kill the process when it is touched.
    if (large && bytes > capacity(stream.device()).free_bytes) return nullptr;
    void* pointer = nullptr;
    if (posix_memalign(&pointer, large ? huge_page : alignment, bytes) != 0) return nullptr;
    if (large) madvise(pointer, bytes, MADV_HUGEPAGE);
    return pointer;
  }

  void deallocate(void* pointer, std::size_t, const Stream&) noexcept override { std::free(pointer); }
};

class CudaResource final : public MemoryResource {
 public:
  void* allocate(std::size_t bytes, const Stream& stream) override {
    return gpu::allocate(stream.device(), bytes);
  }

  // cudaFree waits for the device, which covers the stream's order.
  void deallocate(void* pointer, std::size_t, const Stream& stream) noexcept override {
    gpu::deallocate(stream.device(), pointer);
  }
};

}  // namespace

MemoryCapacity MemoryResource::capacity(Device device) const {
  if (device.is_cpu()) return host_capacity();
  const auto [free, total] = gpu::free_and_total_bytes(device);
  return {free, total};
}

std::shared_ptr<MemoryResource> make_default_resource(Device device) {
  if (device.is_cpu()) return std::make_shared<HostResource>();
  return std::make_shared<CudaResource>();
}

}  // namespace halftape
