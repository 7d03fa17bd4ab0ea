#pragma once

#include <cuda_runtime_api.h>
#include <halftape/device.h>

namespace halftape::gpu {

/// Throws for a failure, and clears it so that the host program's next check does not meet it again.
void check_cuda(cudaError_t status, const char* what);

/// Whether it succeeded. Any failure but a lack of memory is an error.
inline bool got_memory(cudaError_t status, const char* what) {
  if (status == cudaErrorMemoryAllocation)
    cudaGetLastError();
  else
    check_cuda(status, what);
  return status == cudaSuccess;
}

/// Makes a device current, then leaves the host program's choice as it was.
class CurrentDevice {
 public:
  explicit CurrentDevice(Device device);
  ~CurrentDevice();
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  int wanted_;
  int previous_ = 0;
};

inline cudaStream_t native(const Stream& stream) { return static_cast<cudaStream_t>(stream.native()); }

class Event {
 public:
  explicit Event(unsigned flags) {
    check_cuda(cudaEventCreateWithFlags(&event_, flags), "creating an event");
  }
  ~Event() { cudaEventDestroy(event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record(const Stream& stream) {
    check_cuda(cudaEventRecord(event_, native(stream)), "recording an event");
  }
  cudaEvent_t get() const { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

}  // namespace halftape::gpu
