// The README's program: a small transformer learns to count, in FP16 with half of its blocks recomputed.

#include <halftape/halftape.h>

#include <iostream>

namespace ht = halftape;

int main() try {
  const ht::Device device = ht::default_device();
  ht::nn::Sequential model{ht::nn::Embedding(16, 32), ht::nn::TransformerEncoderLayer(32, 2),
                           ht::nn::TransformerEncoderLayer(32, 2), ht::nn::Linear(32, 17)};
  model.to(device);
  ht::apply_gradient_checkpointing(model, 0.5);  // Or plan for a budget.
  ht::optim::AdamW optimizer(model.parameters(), {.lr = 3e-3, .max_grad_norm = 1.0});
  ht::LossScaler scaler;

  const ht::MemoryMonitor monitor("training");  // Logs the peak as it ends.
  const ht::Tensor x = ht::reshape(ht::arange(16, {.device = device}), {2, 8});
  for (int step = 0; step < 50; ++step) {
    ht::Tensor loss;
    {
      const ht::Autocast amp(ht::DType::f16);
      loss = ht::cross_entropy(model(x), x + 1);
    }
    scaler.scale(loss).backward();
    scaler.step(optimizer);  // Unscales, clips, and updates or skips, all on the device.
    scaler.update();
    optimizer.zero_grad();
  }
  std::cout << ht::argmax(model.eval()(x), -1) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
