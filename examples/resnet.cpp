// Fine-tunes timm's ResNet-18 on Fashion-MNIST inside a memory budget, and prints its test accuracy.
// Usage: halftape_resnet [BUDGET [STEPS [FOLDER]]]. The defaults are 320MiB, 300 and where Debian's
// dataset-fashion-mnist puts the files. The first run downloads the weights, 47 MB.

#include "resnet.h"

#include <halftape/halftape.h>
#include <halftape/io/hub.h>
#include <halftape/io/safetensors.h>

#include <iostream>
#include <string>

#include "fashion_mnist.h"

namespace ht = halftape;

int main(int argc, char** argv) try {
  constexpr std::int64_t batch = 50;
  const std::size_t budget = ht::parse_bytes(argc > 1 ? argv[1] : "320MiB");
  const std::int64_t steps = argc > 2 ? std::stoll(argv[2]) : 300;
  const std::string folder = argc > 3 ? argv[3] : fashion_mnist::default_folder;
  const auto train = fashion_mnist::Split::train(folder);
  const auto test = fashion_mnist::Split::test(folder);

  // All but the head, which is for ImageNet's 1,000 classes.
  resnet::ResNet18 model(10);
  ht::StoredStateDict weights = ht::io::open_safetensors(ht::io::hub_folder("timm/resnet18.a1_in1k"));
  std::erase_if(weights, [](const auto& entry) { return entry.first.starts_with("fc."); });
  model.load_state_dict(weights, {.strict = false});
  const ht::Device device = ht::default_device();
  model.to(device);

  const auto classify = [&](const ht::Tensor& grey) {
    const ht::Autocast amp({.dtype = ht::DType::bf16, .enabled = device.is_cuda()});
    const ht::Tensor large = ht::interpolate(grey, {.size = 64, .mode = ht::InterpolateMode::bilinear});
    return model(ht::expand(large, {-1, 3, -1, -1}));
  };
  ht::optim::SGD optimizer(
      model.parameters(),
      {.lr = 0.05, .momentum = 0.9, .schedule = ht::optim::warmup_cosine(steps / 10, steps)});
  std::int64_t first = 0;
  ht::Tensor loss;
  const ht::Step step = [&] {
    loss = ht::cross_entropy(classify(train.x(first, batch)), train.y(first, batch));
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
  };

  const ht::Plan plan = ht::plan_memory(model, step, budget);
  std::cout << plan << '\n';
  ht::apply_plan(model, plan);
  for (std::int64_t i = 1; i <= steps; ++i, first = (first + batch) % train.size()) {
    step();
    if (i % 20 == 0) std::cout << "step " << i << ": loss " << loss.item<float>() << std::endl;
  }
  model.eval();
  std::cout << "test accuracy " << test.accuracy(batch, classify) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
