// A model of your own inside a budget: docs/guides/budget.md. Usage: halftape_own_model [BUDGET]

#include <halftape/halftape.h>

#include <iomanip>
#include <iostream>

namespace ht = halftape;

namespace {

struct Block : ht::nn::Module {
  std::shared_ptr<ht::nn::Linear> widen = register_module("widen", ht::nn::Linear(64, 256));
  std::shared_ptr<ht::nn::Linear> narrow = register_module("narrow", ht::nn::Linear(256, 64));

  ht::Tensor forward(const ht::Tensor& x) override {
    const ht::Tensor hidden = ht::gelu((*widen)(x));
    return x + (*narrow)(hidden);
  }
};

}  // namespace

int main(int argc, char** argv) try {
  const ht::Device device = ht::default_device();
  ht::nn::Sequential model;
  for (int i = 0; i < 8; ++i) model.push_back(Block());
  model.to(device);
  ht::optim::AdamW optimizer(model.parameters());

  const auto step = [&] {
    const ht::Tensor x = ht::randn({16384, 64}, {.device = device});
    const ht::Tensor loss = ht::mse_loss(model(x), ht::sin(x));
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    if (!ht::is_dry_run()) std::cout << "loss " << std::setprecision(9) << loss.item<float>() << '\n';
  };

  if (argc > 1) {
    const ht::Plan plan = ht::plan_memory(model, step, ht::parse_bytes(argv[1]));
    ht::apply_plan(model, plan);
    std::cout << plan << '\n';
  }

  for (int i = 0; i < 3; ++i) step();
  std::cout << "reserved at most " << ht::format_bytes(ht::memory_stats(device).peak_reserved_bytes) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
