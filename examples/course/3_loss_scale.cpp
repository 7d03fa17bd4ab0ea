// Lesson 3, why FP16 needs a loss scale: docs/course/3_loss_scale.md. Given a path, it writes the picture's
// data there.

#include <halftape/halftape.h>

#include <cmath>
#include <fstream>
#include <iomanip>
#include <iostream>

namespace ht = halftape;

namespace {

double length_of(const ht::Tensor& x) { return ht::sqrt(ht::sum(x * x)).item<double>(); }

std::string percent(double share) {
  return std::isfinite(share) ? std::to_string(std::lround(100 * share)) + '%' : "NaN";
}

}  // namespace

int main(int argc, char** argv) try {
  ht::nn::Sequential model{ht::nn::Linear(64, 64), ht::nn::GELU(), ht::nn::Linear(64, 64), ht::nn::GELU(),
                           ht::nn::Linear(64, 64)};
  const ht::Tensor x = ht::randn({1024, 64});
  const ht::Tensor target = model(x).detach() + 0.03 * ht::randn({1024, 64});  // Nearly trained.
  const auto loss_in = [&](ht::DType dtype) {
    const ht::Autocast amp({.dtype = dtype, .enabled = dtype != ht::DType::f32});
    return ht::mse_loss(model(x), target);
  };

  const ht::ExponentHistogram histogram = ht::gradient_histogram(loss_in(ht::DType::f32));
  if (argc > 1) {
    std::ofstream data(argv[1]);
    for (const auto& [exponent, count] : histogram.counts()) data << exponent << ' ' << count << '\n';
  }

  const ht::Tensor weight = model.parameters()[0];
  const ht::Tensor exact = ht::grad({loss_in(ht::DType::f32)}, {weight})[0];
  std::cout << "scale  flushed  overflowed  error in the first layer's gradient\n";
  for (const int power : {0, 4, 8, 16, 40}) {
    const double scale = std::exp2(power);
    const ht::Fp16Shares shares = histogram.in_fp16(scale);
    const ht::Tensor in_half = ht::grad({loss_in(ht::DType::f16) * scale}, {weight})[0] / scale;
    std::cout << std::setw(5) << "2^" + std::to_string(power) << std::setw(9) << percent(shares.flushed)
              << std::setw(12) << percent(shares.overflowed) << std::setw(7)
              << percent(length_of(in_half - exact) / length_of(exact)) << '\n';
  }

  std::cout << '\n';
  ht::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  ht::LossScaler scaler({.init_scale = 0x1p37});
  for (int step = 0; step < 5; ++step) {
    scaler.scale(loss_in(ht::DType::f16)).backward();
    const bool skipped = scaler.step(optimizer).skipped.item<bool>();
    std::cout << "scale 2^" << std::log2(scaler.get_scale()) << (skipped ? ": skipped\n" : ": stepped\n");
    scaler.update();
    optimizer.zero_grad();
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
