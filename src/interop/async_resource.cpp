#include <halftape/async_resource.h>

#include "core/check.h"

#if HALFTAPE_CUDA
#include "core/cuda_check.h"
#endif

namespace halftape {

#if HALFTAPE_CUDA
namespace {

cudaMemPool_t current_mem_pool(Device device) {
  int supported = 0;
  gpu::check_cuda(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device.index()),
                  "cudaDeviceGetAttribute");
  check(supported != 0, "make_cuda_async_resource: ", device, " does not support cudaMallocAsync");
  cudaMemPool_t pool = nullptr;
  gpu::check_cuda(cudaDeviceGetMemPool(&pool, device.index()), "cudaDeviceGetMemPool");
  return pool;
}

class CudaAsyncResource final : public MemoryResource {
 public:
  CudaAsyncResource(Device device, void* pool) : device_(device) {
    const gpu::CurrentDevice current(device);
    pool_ = pool != nullptr ? static_cast<cudaMemPool_t>(pool) : current_mem_pool(device);
  }

  void* allocate(std::size_t bytes, const Stream& stream) override {
    check(stream.device() == device_, "make_cuda_async_resource: expected requests for ", device_,
          ", got one for ", stream.device());
    const gpu::CurrentDevice current(device_);
    void* pointer = nullptr;
    const cudaError_t status = cudaMallocFromPoolAsync(&pointer, bytes, pool_, gpu::native(stream));
    return gpu::got_memory(status, "cudaMallocAsync") ? pointer : nullptr;
  }

  void deallocate(void* pointer, std::size_t, const Stream& stream) noexcept override {
    try {
      const gpu::CurrentDevice current(device_);
      gpu::check_cuda(cudaFreeAsync(pointer, gpu::native(stream)), "cudaFreeAsync");
    } catch (const Error&) {
      // The runtime is unloading or the context is lost, and the memory goes with it.
    }
  }

  /// `cudaMemGetInfo` counts what the driver's pool has cached as used.
  MemoryCapacity capacity(Device device) const override {
    MemoryCapacity capacity = MemoryResource::capacity(device);
    const std::uint64_t reserved = pool_bytes(cudaMemPoolAttrReservedMemCurrent);
    const std::uint64_t used = pool_bytes(cudaMemPoolAttrUsedMemCurrent);
    if (reserved > used) capacity.free_bytes += reserved - used;  // Another thread may allocate in between.
    return capacity;
  }

 private:
  std::uint64_t pool_bytes(cudaMemPoolAttr attribute) const {
    const gpu::CurrentDevice current(device_);
    std::uint64_t bytes = 0;
    gpu::check_cuda(cudaMemPoolGetAttribute(pool_, attribute, &bytes), "cudaMemPoolGetAttribute");
    return bytes;
  }

  Device device_;
  cudaMemPool_t pool_ = nullptr;
};

}  // namespace
#endif

std::shared_ptr<MemoryResource> make_cuda_async_resource(Device device,
                                                         [[maybe_unused]] void* cuda_mem_pool) {
  check(device.is_cuda(), "make_cuda_async_resource: expected a CUDA device, got ", device);
#if HALFTAPE_CUDA
  return std::make_shared<CudaAsyncResource>(device, cuda_mem_pool);
#else
  fail(device, " is not available: ", cuda_unavailable_reason());
#endif
}

}  // namespace halftape
