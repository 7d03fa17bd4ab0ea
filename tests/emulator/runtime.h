#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <string>

// What the stand-ins for the CUDA runtime and cuBLASLt share. Each of their calls holds one lock.

namespace halftape::emulator {

inline std::mutex runtime_mutex;
inline thread_local cudaError_t last_error = cudaSuccess;
inline thread_local int current_device = 0;
/// This device copies from pageable memory in place and late, where the other stages it at once.
inline constexpr int reads_pageable_memory = 1;

inline int capability() {
  const char* asked = std::getenv("EMULATED_CAPABILITY");
  return asked != nullptr ? std::stoi(asked) : 80;
}

/// Ends the call with `error` unless the condition holds.
inline void require(bool condition, cudaError_t error = cudaErrorInvalidValue) {
  if (!condition) throw error;  // NOLINT(misc-throw-by-value-catch-by-reference): it is just a number
}

template <class Body>
cudaError_t runtime_call(const Body& body) {
  const std::lock_guard lock(runtime_mutex);
  try {
    body();
    return cudaSuccess;
  } catch (cudaError_t error) {
    return last_error = error;
  }
}

using Task = std::function<void()>;

/// The stream must be the current device's. The task runs only once the host waits for something after it.
void submit(cudaStream_t stream, Task task);
/// These two run what has been submitted.
void finish_stream(cudaStream_t stream);
void finish_device(int device);

/// Whether the range lies inside one allocation on the current device.
bool is_device_memory(const void* first, std::size_t bytes);

}  // namespace halftape::emulator
