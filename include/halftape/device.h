#pragma once

#include <halftape/scoped_call.h>

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#pragma GCC visibility push(default)
namespace halftape {

inline constexpr int max_cuda_devices = 16;

class Device {
 public:
  constexpr Device() = default;
  static constexpr Device cpu() { return {}; }
  static Device cuda(int index = 0);
  /// Reads `auto`, `cpu`, `cuda` or `cuda:N`, in any letter case.
  static Device parse(std::string_view text);

  constexpr bool is_cpu() const { return index_ < 0; }
  constexpr bool is_cuda() const { return index_ >= 0; }
  /// The CUDA ordinal, or -1 for the CPU.
  constexpr int index() const { return index_; }

  bool operator==(const Device&) const = default;

 private:
  int index_ = -1;
};

std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Device device);

struct DeviceProperties {
  std::string name;
  int processors = 0;          ///< Multiprocessors, or the CPU back end's threads.
  int compute_capability = 0;  ///< 90 for 9.0; 0 on the CPU.
  bool supports_bf16 = true;
};

/// Throws, with the reason, for a device that this machine does not have.
DeviceProperties device_properties(Device device);
int cuda_device_count();
/// Why `cuda_device_count()` is 0; empty when it is not.
std::string cuda_unavailable_reason();
/// The first CUDA device of compute capability 7.5 or later, else the CPU. If all are older, it warns once.
Device default_device();

/// A queue of work on one device. On the CPU all work is done at once, and these calls do nothing.
class Stream {
 public:
  /// The device's default stream.
  explicit Stream(Device device = {}) : device_(device) {}
  /// A new non-blocking stream, destroyed with its last user.
  static Stream create(Device device);
  /// Wraps the host's `cudaStream_t`. Before destroying it, drop the tensors used on it and call
  /// `empty_cache`.
  static Stream borrow(Device device, void* cuda_stream);

  Device device() const { return device_; }
  /// The `cudaStream_t` on which to queue work now. While a `StepGraph` captures the default stream that is a
  /// stand-in, so ask at each launch.
  void* native() const;

  /// Blocks the host until the queue is empty, and throws if a kernel met a bad index.
  void synchronize() const;
  /// Holds later work on this stream until what `other` has now is done. The host does not wait.
  void wait(const Stream& other) const;

  bool operator==(const Stream&) const = default;

 private:
  Device device_;
  std::shared_ptr<void> handle_;
};

Stream current_stream(Device device);
/// Waits for this thread's current stream on `device`.
void synchronize(Device device);

/// Sends this thread's work for the stream's device to that stream.
class StreamGuard {
 public:
  [[nodiscard]] explicit StreamGuard(const Stream& stream);
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  Stream previous_;
};

/// Returns `fn` wrapped so that each call runs under a `StreamGuard`.
template <class Fn>
[[nodiscard]] auto on_stream(Stream stream, Fn fn) {
  return detail::ScopedCall(std::move(fn), [stream = std::move(stream)] { return StreamGuard(stream); });
}

}  // namespace halftape
#pragma GCC visibility pop
