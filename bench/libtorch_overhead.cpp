#include <torch/types.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

// The peer of overhead.cpp, which beside_pytorch.py builds. It prints the median microseconds for one op.

int main() {
  constexpr int chain = 1000;
  const torch::Tensor x = torch::ones({4}, torch::requires_grad());
  const torch::Tensor one = torch::ones({4});
  std::vector<double> times;
  for (int run = 0; run < 51; ++run) {
    const auto start = std::chrono::steady_clock::now();
    {
      torch::Tensor y = x;
      for (int i = 0; i < chain; ++i) y = y * one;
      y.backward(one);
    }
    times.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  std::printf("{\"us\": %f}\n", times[times.size() / 2] / chain);
}
