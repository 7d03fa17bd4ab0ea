#include "core/check.h"
#include "core/gpu.h"

namespace halftape::gpu {
namespace {

[[noreturn]] void refuse(Device device) { fail(device, " is not available: ", availability().reason); }

}  // namespace

const Availability& availability() {
  static const Availability none{0, "halftape was built without CUDA"};
  return none;
}

const DeviceProperties& properties(Device device) { refuse(device); }
void* allocate(Device device, std::size_t) { refuse(device); }
void deallocate(Device, void*) noexcept {}
void* allocate_pinned(Device device, std::size_t) { refuse(device); }
void deallocate_pinned(void*) noexcept {}
std::pair<std::size_t, std::size_t> free_and_total_bytes(Device device) { refuse(device); }
void copy(void*, const void*, std::size_t, const Stream& stream) { refuse(stream.device()); }
void copy_pinned(void*, const void*, std::size_t, const Stream& stream) { refuse(stream.device()); }
void read(void*, const void*, std::size_t, const Stream& stream) { refuse(stream.device()); }
std::shared_ptr<void> create_stream(Device device) { refuse(device); }
void synchronize(const Stream& stream) { refuse(stream.device()); }
Marker mark(const Stream& stream) { refuse(stream.device()); }
void wait(const Stream& waiter, const Marker&) { refuse(waiter.device()); }
void synchronize_used_devices() noexcept {}
std::size_t shared_memory_bytes(Device device) { refuse(device); }
void begin_capture(const Stream& recorder) { refuse(recorder.device()); }
std::shared_ptr<void> end_capture(const Stream& recorder, const std::vector<Stream>&) {
  refuse(recorder.device());
}
void launch_graph(const std::shared_ptr<void>&, const Stream& stream) { refuse(stream.device()); }
std::uint64_t start_range(const std::string&) { return 0; }
void end_range(std::uint64_t) noexcept {}
BadIndex* bad_index_record(Device device) { refuse(device); }

}  // namespace halftape::gpu
