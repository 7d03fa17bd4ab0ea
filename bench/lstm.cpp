// Times a training step of an LSTM on the CPU, for beside_pytorch.py.
// Usage: halftape_bench_lstm LENGTH BATCH INPUTS WIDTH LAYERS

#include <halftape/halftape.h>

#include <algorithm>
#include <chrono>
#include <iostream>

namespace ht = halftape;

int main(int argc, char** argv) try {
  if (argc != 6) throw ht::Error("usage: halftape_bench_lstm LENGTH BATCH INPUTS WIDTH LAYERS");
  const auto number = [&](int i) { return std::stol(argv[i]); };
  ht::nn::LSTM model(number(3), number(4), {.num_layers = number(5)});
  ht::optim::SGD optimizer(model.parameters(), {.lr = 0.01});
  const ht::Tensor x = ht::randn({number(1), number(2), number(3)});
  const ht::Tensor target = ht::randn({number(1), number(2), number(4)});
  std::vector<double> times;
  for (int step = 0; step < 9; ++step) {
    const auto start = std::chrono::steady_clock::now();
    ht::mse_loss(model(x).first, target).backward();
    optimizer.step();
    optimizer.zero_grad();
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  std::cout << R"({"ms": )" << times[times.size() / 2] << "}\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
