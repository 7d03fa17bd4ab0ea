// Finds the air drag on some pendulums from where they are after 10,000 steps, by the gradient through them
// all. Usage: halftape_simulation [BUDGET]

#include <halftape/halftape.h>

#include <iostream>
#include <utility>

namespace ht = halftape;

namespace {

/// Angles and angular velocities.
using State = std::pair<ht::Tensor, ht::Tensor>;

constexpr double gravity = 9.81;

State swing(const State& start, const ht::Tensor& drag) {
  constexpr double dt = 1e-3;
  return ht::scan("time", 10'000, start, [drag](std::int64_t, const State& now) {
    const auto& [angle, velocity] = now;
    const ht::Tensor next = velocity - (drag * velocity + gravity * ht::sin(angle)) * dt;
    return State(angle + next * dt, next);
  });
}

ht::Tensor energy(const State& state) {
  return state.second * state.second / 2 + gravity * (1 - ht::cos(state.first));
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr double true_drag = 0.3;
  const ht::TensorOptions on_device{.device = ht::default_device()};
  const State start(ht::rand({2048}, on_device) + 0.5, ht::zeros({2048}, on_device));
  const ht::Tensor observed = energy(swing(start, ht::full({}, true_drag, on_device)));

  const ht::Tensor drag = ht::full({}, 0.05, on_device).set_requires_grad();
  ht::optim::SGD optimizer({drag}, {.lr = 0.004});
  const auto step = [&] {
    ht::mse_loss(ht::log(energy(swing(start, drag))), ht::log(observed)).backward();
    optimizer.step();
    optimizer.zero_grad();
  };

  const ht::Plan plan = ht::plan_memory(step, ht::parse_bytes(argc > 1 ? argv[1] : "4MiB"));
  std::cout << "With no plan a step needs " << ht::format_bytes(ht::dry_run(step).peak_bytes) << ".\n"
            << plan << '\n';
  ht::apply_plan(plan);
  std::cout << "The true drag is " << true_drag << ".\n";
  for (int i = 1; i <= 8; ++i) {
    step();
    std::cout << "step " << i << ": drag " << drag.item<double>() << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
