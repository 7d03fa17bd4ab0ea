// Teaches a small transformer to repeat the token before, in FP16 with half of its blocks recomputed.

#include <halftape/halftape.h>

#include <iostream>

namespace ht = halftape;

int main() try {
  constexpr std::int64_t vocab = 8;
  constexpr std::int64_t width = 32;
  constexpr std::int64_t length = 4;
  const ht::Device device = ht::default_device();

  const ht::nn::TransformerEncoderLayerOptions block{
      .dim_feedforward = 64, .norm_first = true, .is_causal = true};
  const ht::Tensor positions = ht::randn({length, width}, {.device = device});
  ht::nn::Sequential model{ht::nn::Embedding(vocab, width),
                           [=](const ht::Tensor& x) { return x + positions; },
                           ht::nn::TransformerEncoderLayer(width, 2, block),
                           ht::nn::TransformerEncoderLayer(width, 2, block), ht::nn::Linear(width, vocab)};
  model.to(device);
  ht::apply_gradient_checkpointing(model, 0.5);
  ht::optim::AdamW optimizer(model.parameters(), {.lr = 1e-2, .max_grad_norm = 1.0});
  ht::LossScaler scaler;

  const ht::MemoryMonitor monitor("training");
  for (int step = 1; step <= 100; ++step) {
    const ht::Tensor x = (ht::rand({16, length}, {.device = device}) * vocab).to(ht::DType::i64);
    const ht::Tensor y = ht::cat({ht::slice(x, 1, 0, 1), ht::slice(x, 1, 0, -1)}, 1);
    ht::Tensor loss;
    {
      const ht::Autocast amp(ht::DType::f16);
      loss = ht::cross_entropy(model(x), y);
    }
    scaler.scale(loss).backward();
    scaler.step(optimizer);  // Unscales, clips, and updates or skips, all on the device.
    scaler.update();
    optimizer.zero_grad();
    if (step % 20 == 0) std::cout << "step " << step << ": loss " << loss.item<float>() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
