#include <halftape/device.h>
#include <omp.h>

#include <atomic>
#include <ostream>

#include "core/capture.h"
#include "core/check.h"
#include "core/dry.h"
#include "core/gpu.h"
#include "core/log.h"
#include "core/state.h"
#include "core/text.h"

namespace halftape {

Device Device::cuda(int index) {
  check(index >= 0 && index < max_cuda_devices, "device: a CUDA index must be from 0 to ",
        max_cuda_devices - 1, ", got ", index);
  Device device;
  device.index_ = index;
  return device;
}

Device Device::parse(std::string_view text) {
  const std::string name = lower_case(text);
  if (name == "auto") return default_device();
  if (name == "cpu") return cpu();
  if (name == "cuda") return cuda();
  if (constexpr std::string_view prefix = "cuda:"; name.starts_with(prefix)) {
    if (const auto index = parse_number<int>(name.substr(prefix.size()))) return cuda(*index);
  }
  fail("device: expected auto, cpu, cuda or cuda:N, got '", text, "'");
}

std::string to_string(Device device) { return device.is_cpu() ? "cpu" : concat("cuda:", device.index()); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

const DeviceProperties& gpu::properties_or_stand_in(Device device) {
  return dry_state != nullptr && device.index() >= cuda_device_count() ? dry_state->absent_gpu
                                                                       : properties(device);
}

DeviceProperties device_properties(Device device) {
  return device.is_cuda() ? gpu::properties_or_stand_in(device)
                          : DeviceProperties{"CPU", omp_get_max_threads()};
}

int cuda_device_count() { return gpu::availability().device_count; }
std::string cuda_unavailable_reason() { return gpu::availability().reason; }

Device default_device() {
  const gpu::Availability& gpus = gpu::availability();
  static std::atomic<bool> warned = false;
  if (gpus.device_count > 0 && !gpus.preferred && !warned.exchange(true))
    write_log(LogLevel::warning,
              "no GPU here has compute capability 7.5 or later, so the default device is the CPU");
  return gpus.preferred.value_or(Device::cpu());
}

Stream Stream::create(Device device) {
  Stream stream(device);
  if (device.is_cuda())
    stream.handle_ = dry_state != nullptr ? std::make_shared<char>() : gpu::create_stream(device);
  return stream;
}

Stream Stream::borrow(Device device, void* cuda_stream) {
  check(device.is_cuda(), "Stream::borrow: expected a CUDA device, got ", device);
  constexpr std::uintptr_t per_thread_stream =
      2;  // One handle for many streams, which the pool cannot tell apart.
  check(reinterpret_cast<std::uintptr_t>(cuda_stream) != per_thread_stream,
        "Stream::borrow: cudaStreamPerThread is not supported; create a stream for each thread");
  Stream stream(device);
  stream.handle_ = std::shared_ptr<void>(std::shared_ptr<void>(), cuda_stream);  // Points without owning.
  return stream;
}

void* Stream::native() const {
  if (active_capture == nullptr) return handle_.get();
  if (*this == active_capture->stream) return active_capture->recorder.handle_.get();
  if (!active_capture->includes(*this)) interrupt_capture("uses another stream or device");
  return handle_.get();
}

void Stream::synchronize() const {
  if (device_.is_cpu() || dry_state != nullptr) return;
  gpu::synchronize(*this);
  BadIndex* record = gpu::bad_index_record(device_);
  if (record->source != BadIndex::none) std::exchange(*record, {}).raise();
}

void Stream::wait(const Stream& other) const {
  if (other.device_.is_cpu() || other == *this || dry_state != nullptr) return;
  if (device_.is_cpu()) return other.synchronize();
  gpu::wait(*this, gpu::mark(other));
}

Stream current_stream(Device device) { return execution_state().streams.on(device).value_or(Stream(device)); }

void synchronize(Device device) { current_stream(device).synchronize(); }

StreamGuard::StreamGuard(const Stream& stream) : previous_(current_stream(stream.device())) {
  execution_state().streams.on(stream.device()) = stream;
}

StreamGuard::~StreamGuard() { execution_state().streams.on(previous_.device()) = std::move(previous_); }

}  // namespace halftape
