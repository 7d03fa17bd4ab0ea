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

class PinnedResource final : public MemoryResource {
 public:
  void* allocate(std::size_t bytes, const Stream& stream) override {
    return gpu::allocate_pinned(stream.device(), bytes);
  }
  // Like cudaFree, it waits for the device.
  void deallocate(void* pointer, std::size_t, const Stream&) noexcept override {
    gpu::deallocate_pinned(pointer);
  }
  MemoryCapacity capacity(Device) const override { return host_capacity(); }
};

class PhantomResource final : public MemoryResource {
 public:
  void* allocate(std::size_t, const Stream&) override {
    return reinterpret_cast<void*>(std::uintptr_t{1} << 60);  // NOLINT(performance-no-int-to-ptr): never read
  }
  void deallocate(void*, std::size_t, const Stream&) noexcept override {}
  MemoryCapacity capacity(Device) const override { return {std::size_t{1} << 60, std::size_t{1} << 60}; }
};

}  // namespace

MemoryCapacity MemoryResource::capacity(Device device) const {
  if (device.is_cpu()) return host_capacity();
  const auto [free, total] = gpu::free_and_total_bytes(device);
  return {free, total};
}

std::shared_ptr<MemoryResource> make_pinned_resource() { return std::make_shared<PinnedResource>(); }
std::shared_ptr<MemoryResource> make_phantom_resource() { return std::make_shared<PhantomResource>(); }

std::shared_ptr<MemoryResource> make_default_resource(Device device) {
  if (device.is_cpu()) return std::make_shared<HostResource>();
  return std::make_shared<CudaResource>();
}

}  // namespace halftape
