// SwiGLU, silu(gate) * up, as one op with CUDA kernels of its own. It then checks that the op works under
// autocast, in a checkpoint and in a dry run.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <halftape/halftape.h>

#include <algorithm>
#include <cmath>
#include <iostream>

namespace ht = halftape;

template <class T>
__global__ void swiglu_forward(std::int64_t count, const T* gate, const T* up, T* out) {
  const std::int64_t stride = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) {
    const float g = gate[i];
    out[i] = g / (1 + expf(-g)) * float(up[i]);
  }
}

template <class T>
__global__ void swiglu_backward(std::int64_t count, const T* gate, const T* up, const T* grad, T* grad_gate,
                                T* grad_up) {
  const std::int64_t stride = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) {
    const float g = gate[i];
    const float s = 1 / (1 + expf(-g));
    grad_gate[i] = float(grad[i]) * float(up[i]) * s * (1 + g * (1 - s));
    grad_up[i] = float(grad[i]) * g * s;
  }
}

void require(cudaError_t status) {
  if (status != cudaSuccess) throw ht::Error(std::string("swiglu: ") + cudaGetErrorString(status));
}

/// Runs `kernel_for(T{})` over contiguous tensors like `first`, on halftape's stream for their device.
template <class KernelFor, class... Rest>
void launch(KernelFor kernel_for, const ht::Tensor& first, const Rest&... rest) {
  // A dry run has counted the tensors, which is all it needs. They have no memory, and there may be no GPU.
  if (ht::is_dry_run() || first.numel() == 0) return;
  cudaLaunchConfig_t config{};
  config.blockDim = 256;
  config.gridDim = std::min<std::int64_t>((first.numel() + 255) / 256, 4096);
  config.stream = static_cast<cudaStream_t>(ht::current_stream(first.device()).native());
  const auto start = [&](auto element) {
    using T = decltype(element);
    return cudaLaunchKernelEx(&config, kernel_for(element), first.numel(), static_cast<T*>(first.data_ptr()),
                              static_cast<T*>(rest.data_ptr())...);
  };
  int previous = 0;  // halftape leaves the current device as the host set it, so it may be another.
  require(cudaGetDevice(&previous));
  require(cudaSetDevice(first.device().index()));
  const cudaError_t status = first.dtype() == ht::DType::f16    ? start(__half{})
                             : first.dtype() == ht::DType::bf16 ? start(__nv_bfloat16{})
                                                                : start(float{});
  require(cudaSetDevice(previous));
  require(status);
}

/// From halftape's pool, so that budgets and dry runs count it.
ht::Tensor empty_like(const ht::Tensor& x) { return ht::empty(x.shape(), {x.dtype(), x.device()}); }

const ht::Function fused_swiglu{
    .name = "swiglu",
    .forward = [](ht::ForwardContext& context, const ht::Tensors& inputs) -> ht::Tensors {
      context.save_for_backward(inputs);  // First, so that a replay that needs no more stops here.
      const ht::Tensor out = empty_like(inputs[0]);
      launch([](auto element) { return swiglu_forward<decltype(element)>; }, inputs[0], inputs[1], out);
      return {out};
    },
    .backward = [](const ht::BackwardContext& context, const ht::Tensors& grads) -> ht::Tensors {
      const ht::Tensors& inputs = context.saved_tensors();
      ht::Tensors results{empty_like(inputs[0]), empty_like(inputs[1])};
      launch([](auto element) { return swiglu_backward<decltype(element)>; }, inputs[0], inputs[1], grads[0],
             results[0], results[1]);
      return results;
    }};

ht::Tensor composed_swiglu(const ht::Tensor& gate, const ht::Tensor& up) { return ht::silu(gate) * up; }

ht::Tensor swiglu(const ht::Tensor& gate, const ht::Tensor& up) {
  const bool alike = gate.shape() == up.shape() && gate.device() == up.device();
  if (!alike || !gate.device().is_cuda() || !ht::is_floating(gate.dtype())) return composed_swiglu(gate, up);
  // The op's autocast rule. These casts are on the tape, so each gradient gets its input's type.
  const ht::DType dtype =
      ht::autocast_dtype(gate.device()).value_or(ht::promote_types(gate.dtype(), up.dtype()));
  return fused_swiglu({gate.to(dtype).contiguous(), up.to(dtype).contiguous()})[0];
}

/// The gradient of a weight that some gated layers share.
template <class Gate>
ht::Tensor gradient(Gate gate, ht::Device device, ht::DType dtype, bool checkpointed, int layers = 3) {
  ht::manual_seed(1);
  const ht::Tensor weight = (ht::randn({16, 16}, {.device = device}) / 8).set_requires_grad();
  const auto layer = [=](const ht::Tensor& x) { return x + gate(ht::linear(x, weight), x); };
  ht::Tensor x = ht::randn({67, 16}, {.device = device});
  {
    const ht::Autocast amp({.dtype = dtype, .enabled = ht::is_half(dtype)});
    for (int i = 0; i < layers; ++i) x = checkpointed ? ht::checkpoint(layer, x) : layer(x);
  }
  ht::sum(x).backward();
  return weight.grad();
}

float largest(const ht::Tensor& x) { return ht::max(ht::abs(x)).item<float>(); }

void confirm(bool holds, const std::string& claim) {
  if (!holds) throw ht::Error("it is not true that " + claim);
  std::cout << claim << '\n';
}

int main() try {
  const ht::Device gpu = ht::Device::cuda();
  const auto step = [&] { gradient(swiglu, gpu, ht::DType::f16, true, 8); };
  const std::size_t peak = ht::dry_run(step, {.device = gpu}).peak_bytes;
  const auto plain_step = [&] { gradient(swiglu, gpu, ht::DType::f16, false, 8); };
  confirm(peak < ht::dry_run(plain_step, {.device = gpu}).peak_bytes, "checkpoints lower the dry run's peak");
  if (ht::cuda_device_count() == 0) {
    std::cout << "The kernels did not run: " << ht::cuda_unavailable_reason() << '\n';
    return 0;
  }

  const ht::StreamGuard guard(ht::Stream::create(gpu));
  step();
  confirm(ht::memory_stats(gpu).peak_bytes == peak, "the dry run's peak is the real one");
  const ht::Tensor exact = gradient(composed_swiglu, gpu, ht::DType::f32, false);
  // Four roundings in each half type.
  for (const auto& [dtype, tolerance] :
       {std::pair{ht::DType::f32, 1e-5}, {ht::DType::f16, 0x1p-9}, {ht::DType::bf16, 0x1p-6}}) {
    const std::string name(ht::to_string(dtype));
    const ht::Tensor fused = gradient(swiglu, gpu, dtype, false);
    confirm(largest(fused - exact) < tolerance * largest(exact), name + " matches the built-in ops");
    confirm(largest(gradient(swiglu, gpu, dtype, true) - fused) == 0, name + " is the same in a checkpoint");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
