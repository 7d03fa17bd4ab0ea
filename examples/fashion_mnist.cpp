// Trains a small CNN of lazy layers on Fashion-MNIST in FP16, and prints its test accuracy.
// Usage: halftape_fashion_mnist [FOLDER]. The default is where Debian's dataset-fashion-mnist puts the files.

#include "fashion_mnist.h"

#include <halftape/halftape.h>

#include <iostream>
#include <string>

namespace ht = halftape;

int main(int argc, char** argv) try {
  constexpr std::int64_t epochs = 3;
  constexpr std::int64_t batch = 100;
  const std::string folder = argc > 1 ? argv[1] : fashion_mnist::default_folder;
  const auto train = fashion_mnist::Split::train(folder);
  const auto test = fashion_mnist::Split::test(folder);

  // No layer is told the size of its input.
  namespace nn = ht::nn;
  nn::Sequential model{nn::LazyConv2d(16, 3, {.padding = 1}),
                       nn::MaxPool2d(2),
                       nn::ReLU(),
                       nn::LazyConv2d(32, 3, {.padding = 1}),
                       nn::MaxPool2d(2),
                       nn::ReLU(),
                       nn::Flatten(),
                       nn::LazyLinear(128),
                       nn::ReLU(),
                       nn::LazyLinear(10)};
  model.to(ht::default_device());
  ht::materialize_lazy_params(model, [&] { return train.x(0, 1); });

  const std::int64_t steps = epochs * train.size() / batch;
  ht::optim::AdamW optimizer(model.parameters(),
                             {.lr = 3e-3, .schedule = ht::optim::warmup_cosine(50, steps)});
  ht::LossScaler scaler;
  for (std::int64_t epoch = 1; epoch <= epochs; ++epoch) {
    const ht::Timer timer("epoch");
    for (std::int64_t i = 0; i < train.size(); i += batch) {
      ht::Tensor loss;
      {
        const ht::Autocast amp(ht::DType::f16);
        loss = ht::cross_entropy(model(train.x(i, batch)), train.y(i, batch));
      }
      scaler.scale(loss).backward();
      scaler.step(optimizer);
      scaler.update();
      optimizer.zero_grad();
    }
    const ht::Autocast amp(ht::DType::f16);
    std::cout << "epoch " << epoch << ": test accuracy " << test.accuracy(500, model) << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
