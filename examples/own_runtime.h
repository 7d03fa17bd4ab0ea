#pragma once

// What the engine of own_engine.cu had before it met halftape: memory, a stream, and a way to run a loop.

#include <memory>
#include <stdexcept>
#include <vector>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define ENGINE_CODE __host__ __device__
#else
#define ENGINE_CODE
#endif

namespace engine {

#if defined(__CUDACC__)
using Half = __half;

inline void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class Body>
__global__ void loop(int count, Body body) {
  if (const int i = blockIdx.x * blockDim.x + threadIdx.x; i < count) body(i);
}
#elif defined(__aarch64__) || defined(__clang__)
using Half = __fp16;
#else
using Half = _Float16;
#endif

/// Works on the first GPU if there is one, else on the CPU.
class Runtime {
 public:
  bool on_gpu() const { return stream_ != nullptr; }
  void* stream() const { return stream_.get(); }

  /// It lasts as long as the runtime.
  template <class T>
  T* allocate(int count) {
#ifdef __CUDACC__
    if (T* data = nullptr; on_gpu()) {
      require(cudaMalloc(&data, count * sizeof(T)));
      buffers_.emplace_back(data, cudaFree);
      return data;
    }
#endif
    const auto values = std::make_shared<std::vector<T>>(count);
    buffers_.push_back(values);
    return values->data();
  }

  template <class Body>
  void for_each(int count, Body body) const {
#ifdef __CUDACC__
    if (on_gpu()) {
      loop<<<(count + 31) / 32, 32, 0, static_cast<cudaStream_t>(stream())>>>(count, body);
      return require(cudaGetLastError());
    }
#endif
    for (int i = 0; i < count; ++i) body(i);
  }

  std::vector<float> read(const float* data, int count) const {
#ifdef __CUDACC__
    if (on_gpu()) {
      std::vector<float> values(count);
      require(cudaStreamSynchronize(static_cast<cudaStream_t>(stream())));
      require(cudaMemcpy(values.data(), data, count * sizeof(float), cudaMemcpyDefault));
      return values;
    }
#endif
    return {data, data + count};
  }

 private:
  static std::shared_ptr<void> create_stream() {
#ifdef __CUDACC__
    if (int count = 0; cudaGetDeviceCount(&count) == cudaSuccess && count > 0) {
      cudaStream_t stream = nullptr;
      require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
      return {stream, cudaStreamDestroy};
    }
#endif
    return nullptr;
  }

  std::shared_ptr<void> stream_ = create_stream();
  std::vector<std::shared_ptr<void>> buffers_;
};

}  // namespace engine
