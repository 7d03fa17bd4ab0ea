// Usage: halftape_bench_resnet BATCH SIZE STEPS. Prints the milliseconds of each FP32 training step of
// ResNet-18 on the CPU, for resnet_beside_pytorch.py.

#include "examples/resnet.h"

#include <chrono>
#include <iostream>
#include <string>

namespace ht = halftape;

int main(int argc, char** argv) try {
  if (argc != 4) throw ht::Error("usage: halftape_bench_resnet BATCH SIZE STEPS");
  const std::int64_t batch = std::stoll(argv[1]);
  const std::int64_t size = std::stoll(argv[2]);
  resnet::ResNet18 model;
  ht::optim::SGD optimizer(model.parameters(), {.lr = 0.01, .momentum = 0.9});
  const ht::Tensor images = ht::randn({batch, 3, size, size});
  const ht::Tensor labels = (ht::rand({batch}) * 1000).to(ht::DType::i64);
  for (int left = std::stoi(argv[3]); left > 0; --left) {
    const auto start = std::chrono::steady_clock::now();
    ht::cross_entropy(model(images), labels).backward();
    optimizer.step();
    optimizer.zero_grad();
    std::cout << std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count()
              << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
