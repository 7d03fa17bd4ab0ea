#include <map>

#include "emulator/builtins.h"
#include "emulator/guarded_memory.h"
#include "emulator/runtime.h"

// The runtime's calls about devices and kernels. A device has compute capability 8.0, or that of
// EMULATED_CAPABILITY, and so few multiprocessors that the kernels' loops over their work go round more than
// once.

using namespace halftape::emulator;

namespace {

constexpr int multiprocessors = 2;
constexpr std::size_t default_shared_bytes = 48 << 10;

int most_shared_bytes() { return (capability() >= 80 ? 163 : 64) << 10; }

/// By device and kernel.
std::map<std::pair<int, const void*>, std::size_t> shared_limits;

void require_device(int device) { require(device >= 0 && device < device_count, cudaErrorInvalidDevice); }

}  // namespace

cudaError_t halftape::emulator::queue_kernel(const cudaLaunchConfig_t& config, Kernel kernel) {
  return runtime_call([&] {
    const auto [grid, block] = std::pair(config.gridDim, config.blockDim);
    require(grid.y * grid.z * block.y * block.z == 1 && config.numAttrs == 0, cudaErrorNotSupported);
    require(grid.x > 0 && block.x > 0 && block.x <= most_block_threads, cudaErrorInvalidConfiguration);
    const auto limit = shared_limits.try_emplace({current_device, kernel.entry}, default_shared_bytes).first;
    require(config.dynamicSmemBytes <= limit->second);
    submit(config.stream, [config, device = current_device, kernel = std::move(kernel)] {
      const DeviceAccess access(device);
      run_grid(kernel, config.gridDim.x, config.blockDim.x, config.dynamicSmemBytes);
    });
  });
}

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call([&] {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    *count = visible != nullptr && *visible == '\0' ? 0 : device_count;
    require(*count > 0, cudaErrorNoDevice);
  });
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call([&] { *device = current_device; });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call([&] {
    require_device(device);
    current_device = device;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return runtime_call([&] {
    require_device(device);
    *properties = {};
    std::strcpy(properties->name, "Emulated GPU");
    properties->major = capability() / 10;
    properties->minor = capability() % 10;
    properties->multiProcessorCount = multiprocessors;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return runtime_call([&] {
    require_device(device);
    const std::map<cudaDeviceAttr, int> known{
        {cudaDevAttrMemoryPoolsSupported, 1},
        {cudaDevAttrMaxSharedMemoryPerBlockOptin, most_shared_bytes()},
        {cudaDevAttrComputeCapabilityMajor, capability() / 10},
        {cudaDevAttrComputeCapabilityMinor, capability() % 10},
        {cudaDevAttrPageableMemoryAccessUsesHostPageTables, device == reads_pageable_memory}};
    require(known.contains(attribute), cudaErrorNotSupported);
    *value = known.at(attribute);
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*entry*/) {
  return runtime_call([&] { (*attributes = {}).ptxVersion = 80; });
}

cudaError_t cudaFuncSetAttribute(const void* entry, cudaFuncAttribute attribute, int value) {
  return runtime_call([&] {
    require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize, cudaErrorNotSupported);
    require(value >= 0 && value <= most_shared_bytes());
    shared_limits[{current_device, entry}] = value;
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
