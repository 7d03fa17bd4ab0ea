#pragma once

#include <halftape/device.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/bad_index.h"

// What the lower layers need of the CUDA runtime, without its headers. gpu_cuda.cpp implements it, or
// gpu_absent.cpp in a build with no toolkit.

namespace halftape::gpu {

struct Availability {
  int device_count = 0;
  std::string reason;  ///< Why there is none.
  /// The first that is new enough.
  std::optional<Device> preferred = {};
};

const Availability& availability();
const DeviceProperties& properties(Device device);
/// In a dry run, also for a device that is not here.
const DeviceProperties& properties_or_stand_in(Device device);
/// The most that one block of a kernel can have.
std::size_t shared_memory_bytes(Device device);

/// Null when the device is full.
void* allocate(Device device, std::size_t bytes);
void deallocate(Device device, void* pointer) noexcept;
/// Host memory that copies can reach at any time. Null when there is none.
void* allocate_pinned(Device device, std::size_t bytes);
void deallocate_pinned(void* pointer) noexcept;
std::pair<std::size_t, std::size_t> free_and_total_bytes(Device device);
/// From the host to a device, in stream order. The source may be reused as soon as this returns.
void copy(void* destination, const void* source, std::size_t bytes, const Stream& stream);
/// Between devices, or to or from pinned memory, in stream order. The host does not wait.
void copy_pinned(void* destination, const void* source, std::size_t bytes, const Stream& stream);
/// To the host, waiting for the stream.
void read(void* destination, const void* source, std::size_t bytes, const Stream& stream);

std::shared_ptr<void> create_stream(Device device);
void synchronize(const Stream& stream);
/// A point in a stream's work.
using Marker = std::shared_ptr<void>;
Marker mark(const Stream& stream);
void wait(const Stream& waiter, const Marker& marker);
/// Waits for every stream of the devices that halftape has used. A failed device is left to its next use.
void synchronize_used_devices() noexcept;

void begin_capture(const Stream& recorder);
/// Joins the streams that it forked to, and returns the graph, ready to launch.
std::shared_ptr<void> end_capture(const Stream& recorder, const std::vector<Stream>& sides);
void launch_graph(const std::shared_ptr<void>& graph, const Stream& stream);

/// A range on a profiler's timeline, through NVTX.
std::uint64_t start_range(const std::string& name);
void end_range(std::uint64_t range) noexcept;

/// The device's record, in host memory that its kernels can reach, so that checking it costs no copy.
BadIndex* bad_index_record(Device device);

}  // namespace halftape::gpu
