// Lesson 8, writing an optimiser: docs/course/8_optimizer.md.

#include <halftape/halftape.h>

#include <iomanip>
#include <iostream>
#include <limits>

namespace ht = halftape;

namespace {

struct RmsProp : ht::optim::Optimizer {
  RmsProp(const ht::Tensors& params, const ht::optim::OptimizerOptions& options)
      : Optimizer({"RmsProp", {{.name = "square", .never_negative = true}}, update}, {{params}}, options) {}

  static void update(ht::optim::Update& now) {
    ht::Tensor& square = now.state.at("square");
    square = 0.99 * square + 0.01 * now.grad * now.grad;
    now.weight.sub_(now.lr * now.grad / (ht::sqrt(square) + 1e-8));
  }
};

void descend_a_valley() {
  const ht::Tensor w = ht::ones({2}, {.requires_grad = true});
  const ht::Tensor steepness = ht::from_vector({100.0, 0.01}, {2});
  RmsProp optimizer({w}, {.lr = 0.01});
  for (int step = 1; step <= 3; ++step) {
    ht::sum(steepness * w * w).backward();
    optimizer.step();
    optimizer.zero_grad();
    const std::vector<float> values = w.to_vector<float>();
    std::cout << "step " << step << ": w is " << std::fixed << std::setprecision(3) << values[0] << ' '
              << values[1] << '\n';
  }
}

void use_the_base_class() {
  const ht::Tensor w = ht::ones({1024, 1024}, {.requires_grad = true});
  RmsProp optimizer({w}, {.max_grad_norm = 1, .state_dtype = ht::DType::u8});
  ht::LossScaler scaler;
  for (const double factor : {std::numeric_limits<double>::infinity(), 1.0}) {
    scaler.scale(ht::mean(w) * factor).backward();
    std::cout << (scaler.step(optimizer).skipped.item<bool>() ? "skipped\n" : "stepped\n");
    scaler.update();
    optimizer.zero_grad();
  }
  for (const auto& [name, tensor] : ht::filter_state_dict(optimizer.state_dict(), "parameter.0"))
    std::cout << name << ": " << tensor.dtype() << ' ' << tensor.shape() << '\n';
}

}  // namespace

int main() try {
  descend_a_valley();
  std::cout << '\n';
  use_the_base_class();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
