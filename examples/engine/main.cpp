// An engine that owns its buffers, and lets halftape train its weights where they lie: docs/guides/embed.md.

#include <halftape/halftape.h>

#include <iomanip>
#include <iostream>
#include <vector>

namespace ht = halftape;

namespace {

/// It knows nothing of tensors. Each frame has three sensor readings, and a response to learn.
struct Engine {
  static constexpr std::int64_t frames = 64;

  void record() {
    for (std::size_t frame = 0; frame < responses.size(); ++frame) {
      float* reading = &readings[3 * frame];
      for (int i = 0; i < 3; ++i) reading[i] = static_cast<float>((clock++ * 7919 % 201) - 100) / 100;
      responses[frame] = 2 * reading[0] - 3 * reading[1] + 0.5f * reading[2];
    }
  }

  std::vector<float> weights = std::vector<float>(3);
  std::vector<float> readings = std::vector<float>(3 * frames);
  std::vector<float> responses = std::vector<float>(frames);
  std::int64_t clock = 0;
};

}  // namespace

int main() try {
  Engine engine;
  const ht::Tensor weights = ht::from_blob(engine.weights.data(), {3}).set_requires_grad();
  const ht::Tensor readings = ht::from_blob(engine.readings.data(), {Engine::frames, 3});
  const ht::Tensor responses = ht::from_blob(engine.responses.data(), {Engine::frames});

  ht::set_memory_limit(ht::Device::cpu(), 4 * ht::MiB);
  ht::optim::SGD optimizer({weights}, {.lr = 0.5});
  for (int step = 0; step < 200; ++step) {
    engine.record();
    readings.mark_modified();
    responses.mark_modified();
    ht::mse_loss(ht::matmul(readings, weights), responses).backward();
    optimizer.step();
    optimizer.zero_grad();
  }

  std::cout << "the engine's weights are" << std::fixed << std::setprecision(2);
  for (const float weight : engine.weights) std::cout << ' ' << weight;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
