#include "random/finite_differences.h"

#include <halftape/autograd.h>
#include <halftape/factories.h>
#include <halftape/ops.h>

#include <algorithm>
#include <vector>

#include "random/rounding.h"

namespace halftape::programs {
namespace {

/// A widened program along a ray from its leaves. What has no gradient stays as it is at the start.
class Ray {
 public:
  explicit Ray(const Program& program) : program_(widened(program)), start_(run(program_, {}, in_fp64)) {
    Dice dice(program.seed);
    for (const Input& leaf : program_.leaves) {
      std::vector<double>& direction = directions_.emplace_back(leaf.elements.size());
      if (leaf.trainable) std::ranges::generate(direction, [&] { return dice.nudge(); });
    }
  }

  Outcome at(double offset) const {
    Program moved = program_;
    for (std::size_t i = 0; i < directions_.size(); ++i) {
      for (std::size_t j = 0; j < directions_[i].size(); ++j)
        moved.leaves[i].elements[j] += offset * directions_[i][j];
    }
    return run(moved, {}, [&](const Step& step, const Call& call) {
      Tensors results = in_fp64(step, call);
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (step.name == "detach" || !is_grad_enabled() || !is_floating(results[i].dtype()))
          results[i] = start_.values[step.results[i].id];
      }
      return results;
    });
  }

  /// A sum, and the sum of its terms' magnitudes, to which its error is proportional.
  struct Total {
    double value = 0;
    double scale = 0;

    void add(const Tensor& a, const Tensor& b) {
      value += sum(a * b).item<double>();
      scale += sum(abs(a * b)).item<double>();
    }
  };

  Total loss(const Outcome& outcome) const {
    Total total;
    for (const auto& [value, weights] : program_.outputs)
      total.add(outcome.values[value.id], outcome.values[weights.id]);
    return total;
  }

  Total slope(const Outcome& outcome) const {
    Total total;
    for (std::size_t i = 0; i < directions_.size(); ++i) {
      const Tensor& gradient = outcome.gradients[program_.leaves[i].value.id];
      if (gradient.defined()) total.add(gradient, from_vector(directions_[i], gradient.shape()));
    }
    return total;
  }

 private:
  Program program_;
  Outcome start_;
  std::vector<std::vector<double>> directions_;
};

}  // namespace

Slopes slopes_of(const Program& program) {
  // Exact ties are all at the ray's start and other kinks are far along it, so the loss is smooth in between.
  constexpr double step = 0x1p-22;
  const Ray ray(program);
  const auto loss = [&](int steps) { return ray.loss(ray.at(steps * step)).value; };
  const Outcome middle = ray.at(3 * step);
  const Ray::Total slope = ray.slope(middle);
  // The formula's own error is of the fourth order in the step, which leaves only the rounding of the losses.
  return {.from_gradients = slope.value,
          .from_differences = (8 * (loss(4) - loss(2)) - (loss(5) - loss(1))) / (12 * step),
          .tolerance = 4 * roundoff(DType::f64) / step * (1 + ray.loss(middle).scale + slope.scale)};
}

}  // namespace halftape::programs
