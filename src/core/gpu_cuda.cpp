#include <halftape/tuning.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <new>

#include "core/capture.h"
#include "core/check.h"
#include "core/cuda_check.h"
#include "core/gpu.h"
#include "core/state.h"

namespace halftape::gpu {
namespace {

constexpr int oldest_capability = 75;

/// Touching any other would create a context on it.
PerDevice<std::atomic<bool>> used_devices{};

/// 0 if CUDA cannot say.
int attribute_of(int index, cudaDeviceAttr attribute) {
  int value = 0;
  if (cudaDeviceGetAttribute(&value, attribute, index) != cudaSuccess) cudaGetLastError();
  return value;
}

std::optional<Device> first_new_enough(int count) {
  for (int index = 0; index < count; ++index) {
    const int capability = 10 * attribute_of(index, cudaDevAttrComputeCapabilityMajor) +
                           attribute_of(index, cudaDevAttrComputeCapabilityMinor);
    if (capability >= oldest_capability) return Device::cuda(index);
  }
  return std::nullopt;
}

Availability probe() {
  int driver = 0;
  int count = 0;
  cudaDriverGetVersion(&driver);
  const cudaError_t status = cudaGetDeviceCount(&count);
  count = std::min(count, max_cuda_devices);
  if (status == cudaSuccess && count > 0) return {count, "", first_new_enough(count)};
  cudaGetLastError();
  if (driver == 0) return {0, "no NVIDIA driver is installed"};
  return {0, cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status)};
}

void require_present(Device device) {
  const auto& [count, reason, preferred] = availability();
  check(count > 0, device, " is not available: ", reason);
  check(device.index() < count, device, " is not available: the last CUDA device here is cuda:", count - 1);
}

void* require_pinned(Device device, std::size_t bytes) {
  void* memory = allocate_pinned(device, bytes);
  check(memory != nullptr, "the host has no pinned memory left");
  return memory;
}

/// What a `Marker` points to.
struct Mark {
  Event event{cudaEventDisableTiming};
  /// An event recorded in a capture means nothing after it. By then its graph is on `captured_stream`.
  std::uint64_t capture = 0;
  Stream captured_stream;
};

/// A value made on first use for each device. Unlike `std::call_once`, it is safe to throw from `make`.
template <class T>
class OncePerDevice {
 public:
  template <class Make>
  const T& get(Device device, const Make& make) {
    const std::lock_guard lock(mutex_);
    std::optional<T>& value = values_.on(device);
    if (!value) value = make();
    return *value;
  }

 private:
  std::mutex mutex_;
  PerDevice<std::optional<T>> values_{};
};

}  // namespace

void check_cuda(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail("CUDA failed in ", what, ": ", cudaGetErrorString(status));
}

CurrentDevice::CurrentDevice(Device device) : wanted_(device.index()) {
  require_present(device);
  used_devices.on(device).store(true, std::memory_order_relaxed);
  check_cuda(cudaGetDevice(&previous_), "cudaGetDevice");
  if (previous_ != wanted_) check_cuda(cudaSetDevice(wanted_), "cudaSetDevice");
}

CurrentDevice::~CurrentDevice() {
  if (previous_ != wanted_ && restore_cuda_device()) cudaSetDevice(previous_);
}

const Availability& availability() {
  static const auto* const found = new Availability(probe());  // Static tensors are freed after statics.
  return *found;
}

const DeviceProperties& properties(Device device) {
  static OncePerDevice<DeviceProperties> known;
  return known.get(device, [&] {
    require_present(device);
    cudaDeviceProp reported{};
    check_cuda(cudaGetDeviceProperties(&reported, device.index()), "cudaGetDeviceProperties");
    const int capability = 10 * reported.major + reported.minor;
    check(capability >= oldest_capability, device, " (", reported.name, ") has compute capability ",
          reported.major, '.', reported.minor, ", but halftape needs 7.5 or later");
    return DeviceProperties{reported.name, reported.multiProcessorCount, capability, capability >= 80};
  });
}

std::size_t shared_memory_bytes(Device device) {
  static OncePerDevice<int> known;
  return known.get(device, [&] {
    int bytes = 0;
    check_cuda(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device.index()),
               "cudaDeviceGetAttribute");
    return bytes;
  });
}

void* allocate(Device device, std::size_t bytes) {
  const CurrentDevice current(device);
  void* pointer = nullptr;
  return got_memory(cudaMalloc(&pointer, bytes), "cudaMalloc") ? pointer : nullptr;
}

void* allocate_pinned(Device device, std::size_t bytes) {
  const CurrentDevice current(device);
  void* pointer = nullptr;
  const cudaError_t status = cudaHostAlloc(&pointer, bytes, cudaHostAllocMapped | cudaHostAllocPortable);
  return got_memory(status, "cudaHostAlloc") ? pointer : nullptr;
}

void deallocate_pinned(void* pointer) noexcept {
  if (cudaFreeHost(pointer) != cudaSuccess) cudaGetLastError();
}

void deallocate(Device device, void* pointer) noexcept {
  try {
    const CurrentDevice current(device);
    check_cuda(cudaFree(pointer), "cudaFree");
  } catch (const Error&) {
    // The runtime is unloading or the context is lost, and the memory goes with it.
  }
}

std::pair<std::size_t, std::size_t> free_and_total_bytes(Device device) {
  const CurrentDevice current(device);
  std::size_t free = 0;
  std::size_t total = 0;
  check_cuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return {free, total};
}

void copy_pinned(void* destination, const void* source, std::size_t bytes, const Stream& stream) {
  const CurrentDevice current(stream.device());
  check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, native(stream)), "a copy");
}

void copy(void* destination, const void* source, std::size_t bytes, const Stream& stream) {
  const CurrentDevice current(stream.device());
  copy_pinned(destination, source, bytes, stream);
  // Pageable memory has been staged by now, unless the device can read it in place, as a Grace Hopper can.
  // Any other source is read only when the copy runs.
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, source), "a copy");
  const bool staged =
      attributes.type == cudaMemoryTypeUnregistered &&
      attribute_of(stream.device().index(), cudaDevAttrPageableMemoryAccessUsesHostPageTables) == 0;
  if (!staged) synchronize(stream);
}

void read(void* destination, const void* source, std::size_t bytes, const Stream& stream) {
  // A copy to pageable memory would block, and then the stream be waited for again. So a small read, such as
  // each step's loss, goes through pinned memory.
  constexpr std::size_t staging_bytes = 4096;
  const CurrentDevice current(stream.device());
  thread_local const std::shared_ptr<void> staging(require_pinned(stream.device(), staging_bytes),
                                                   deallocate_pinned);
  void* landing = bytes <= staging_bytes ? staging.get() : destination;
  copy_pinned(landing, source, bytes, stream);
  stream.synchronize();
  if (landing != destination) std::memcpy(destination, landing, bytes);
}

std::shared_ptr<void> create_stream(Device device) {
  const CurrentDevice current(device);
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, cudaStreamDestroy};
}

void synchronize(const Stream& stream) {
  interrupt_capture("waits for the device");
  const CurrentDevice current(stream.device());
  check_cuda(cudaStreamSynchronize(native(stream)), "work queued on a stream");
}

Marker mark(const Stream& stream) {
  const CurrentDevice current(stream.device());
  const auto made = std::make_shared<Mark>();
  made->event.record(stream);
  if (active_capture != nullptr)
    std::tie(made->capture, made->captured_stream) = std::tie(active_capture->id, active_capture->stream);
  return made;
}

void wait(const Stream& waiter, const Marker& marker) {
  const Mark& point = *static_cast<const Mark*>(marker.get());
  if (active_capture != nullptr && point.capture != active_capture->id)
    interrupt_capture("waits for earlier work");
  if (active_capture != nullptr && !active_capture->includes(waiter)) {
    active_capture->sides.push_back(waiter);
    if (waiter.native() == nullptr || waiter.device() != point.captured_stream.device()) {
      active_capture->sides.pop_back();
      interrupt_capture("uses another stream or device");
    }
  }
  if (active_capture == nullptr && point.capture != 0) return wait(waiter, mark(point.captured_stream));
  const CurrentDevice current(waiter.device());
  check_cuda(cudaStreamWaitEvent(native(waiter), point.event.get(), 0), "waiting for a stream");
}

void synchronize_used_devices() noexcept {
  interrupt_capture_quietly("is being timed");
  for (int index = 0; index < max_cuda_devices; ++index) {
    try {
      if (!used_devices.on(Device::cuda(index))) continue;
      const CurrentDevice current(Device::cuda(index));
      check_cuda(cudaDeviceSynchronize(), "queued work");
    } catch (const Error&) {
      // Such failures are sticky, so the next call on the device reports this one.
    }
  }
}

void begin_capture(const Stream& recorder) {
  const CurrentDevice current(recorder.device());
  // Relaxed, so that the host program's other threads may go on allocating.
  check_cuda(cudaStreamBeginCapture(native(recorder), cudaStreamCaptureModeRelaxed), "starting a capture");
}

std::shared_ptr<void> end_capture(const Stream& recorder, const std::vector<Stream>& sides) {
  const CurrentDevice current(recorder.device());
  cudaGraph_t graph = nullptr;
  for (const Stream& side : sides) {
    // Unchecked: the capture must end whatever has gone wrong, and its end reports that.
    const Event joined(cudaEventDisableTiming);
    cudaEventRecord(joined.get(), native(side));
    cudaStreamWaitEvent(native(recorder), joined.get(), 0);
  }
  check_cuda(cudaStreamEndCapture(native(recorder), &graph), "capturing a step");
  const std::shared_ptr<void> description(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check_cuda(cudaGraphInstantiateWithFlags(&executable, graph, 0), "building a graph");
  return {executable, cudaGraphExecDestroy};
}

void launch_graph(const std::shared_ptr<void>& graph, const Stream& stream) {
  const CurrentDevice current(stream.device());
  check_cuda(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph.get()), native(stream)), "launching a graph");
}

std::uint64_t start_range(const std::string& name) { return nvtxRangeStartA(name.c_str()); }
void end_range(std::uint64_t range) noexcept { nvtxRangeEnd(range); }

BadIndex* bad_index_record(Device device) {
  static OncePerDevice<BadIndex*> records;
  return records.get(device, [&] { return new (require_pinned(device, sizeof(BadIndex))) BadIndex; });
}

}  // namespace halftape::gpu
