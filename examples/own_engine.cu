// An engine with its own buffers, stream, forward and backward, which fits a sine in FP16. It takes from
// halftape only the casts, the loss scaler, the optimiser and the monitor. It also builds as plain C++.

#include <halftape/halftape.h>

#include <cmath>
#include <iostream>

#include "own_runtime.h"

namespace ht = halftape;

constexpr int batch = 32;
constexpr int width = 16;
/// y = sum over j of w2[j] * tanh(w1[j] * x + b1[j]), with w1, b1 and w2 in one buffer.
constexpr int w1 = 0, b1 = width, w2 = 2 * width, weight_count = 3 * width;

ENGINE_CODE inline float input(int row) { return 6.0f * static_cast<float>(row) / batch - 3; }

struct Network {
  float* master;
  float* master_grads;
  engine::Half* weights;
  engine::Half* grads;
  engine::Half* hidden;
  float* errors;
};

void initialise(const engine::Runtime& runtime, Network net) {
  runtime.for_each(weight_count, [=] ENGINE_CODE(int i) { net.master[i] = sinf(7.0f * i * i) / 2; });
}

void forward(const engine::Runtime& runtime, Network net) {
  runtime.for_each(batch, [=] ENGINE_CODE(int row) {
    float y = 0;
    for (int j = 0; j < width; ++j) {
      const engine::Half h(tanhf(float(net.weights[w1 + j]) * input(row) + float(net.weights[b1 + j])));
      net.hidden[row * width + j] = h;
      y += float(net.weights[w2 + j]) * float(h);
    }
    net.errors[row] = y - sinf(input(row));
  });
}

/// Of the mean squared error times `*scale`, which is on the device.
void backward(const engine::Runtime& runtime, Network net, const float* scale) {
  runtime.for_each(width, [=] ENGINE_CODE(int j) {
    float grad_w1 = 0, grad_b1 = 0, grad_w2 = 0;
    for (int row = 0; row < batch; ++row) {
      const float grad_y = *scale * 2 * net.errors[row] / batch;
      const auto h = float(net.hidden[row * width + j]);
      const float grad_sum = grad_y * float(net.weights[w2 + j]) * (1 - h * h);
      grad_w1 += grad_sum * input(row);
      grad_b1 += grad_sum;
      grad_w2 += grad_y * h;
    }
    net.grads[w1 + j] = engine::Half(grad_w1);
    net.grads[b1 + j] = engine::Half(grad_b1);
    net.grads[w2 + j] = engine::Half(grad_w2);
  });
}

/// Whether it learnt as PyTorch does, in spite of a first scale that is too large for FP16.
bool train(const engine::Runtime& runtime, Network net, ht::Device device) {
  const auto wrap = [&](void* data, ht::DType dtype) {
    return ht::from_blob(data, {weight_count}, {.dtype = dtype, .device = device});
  };
  const ht::Tensor master = wrap(net.master, ht::DType::f32).set_requires_grad();
  const ht::Tensor master_grads = wrap(net.master_grads, ht::DType::f32);
  const ht::Tensor weights = wrap(net.weights, ht::DType::f16);
  const ht::Tensor grads = wrap(net.grads, ht::DType::f16);
  master.set_grad(master_grads);  // Once: zero_grad would let go of it.

  const ht::MemoryManager manager({.device = device});
  const ht::MemoryMonitor monitor("halftape's share", manager);
  ht::optim::AdamW optimizer({master}, {.lr = 0.05, .schedule = ht::optim::warmup_cosine(0, 300)});
  ht::LossScaler scaler({.init_scale = 0x1p20});
  const ht::Tensor one = ht::ones({}, {.device = device});

  constexpr int steps = 300;
  for (int step = 0; step < steps; ++step) {  // Nothing here waits for the GPU.
    weights.copy_(master.detach());
    forward(runtime, net);
    const ht::Tensor scale = scaler.scale(one);
    backward(runtime, net, static_cast<const float*>(scale.data_ptr()));
    master_grads.copy_(grads);
    scaler.step(optimizer);
    scaler.update();
  }

  float loss = 0;
  for (const float error : runtime.read(net.errors, batch)) loss += error * error / batch;
  const std::int64_t skipped = steps - optimizer.step_count();
  std::cout << device << ": loss " << loss << ", " << skipped << " steps skipped, scale "
            << scaler.get_scale() << '\n';
  constexpr float pytorch_loss = 0.006334f;  // From the same start, in FP32 with autograd.
  return std::abs(loss / pytorch_loss - 1) < 0.01f && skipped > 0;
}

int main() try {
  engine::Runtime runtime;
  const Network net{
      runtime.allocate<float>(weight_count),         runtime.allocate<float>(weight_count),
      runtime.allocate<engine::Half>(weight_count),  runtime.allocate<engine::Half>(weight_count),
      runtime.allocate<engine::Half>(batch * width), runtime.allocate<float>(batch)};
  initialise(runtime, net);

  const ht::Device device = runtime.on_gpu() ? ht::Device::cuda() : ht::Device::cpu();
  if (runtime.on_gpu()) ht::set_memory_resource(device, ht::make_cuda_async_resource(device));
  const ht::StreamGuard guard(runtime.on_gpu() ? ht::Stream::borrow(device, runtime.stream()) : ht::Stream());
  const bool learnt = train(runtime, net, device);
  ht::empty_cache(device);  // Before the engine destroys its stream.
  return learnt ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
