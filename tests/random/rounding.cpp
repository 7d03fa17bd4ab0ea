#include "random/rounding.h"

#include <halftape/autograd.h>
#include <halftape/factories.h>
#include <halftape/ops.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>

namespace halftape::programs {
namespace {

// A real error is one more draw, from a narrower distribution than the noise's, so it stays well under four
// times the largest of eight.
constexpr int noisy_runs = 8;
constexpr double safety_factor = 4;

constexpr double smallest_normal_fp16 = 0x1p-14;

Tensor shaken(const Tensor& tensor, double amplitude, Dice& dice) {
  std::vector<double> elements = tensor.to_vector<double>();
  for (double& element : elements) element += amplitude * dice.nudge();
  return from_vector(elements, tensor.shape());
}

/// These gradients take a difference and then multiply it, and so its error, by an operand.
double gain_of(const Step& step, const Call& call) {
  constexpr std::array fused{
      "layer_norm",        "add_layer_norm",      "rms_norm", "add_rms_norm", "scaled_dot_product_attention",
      "decoder_attention", "linear_cross_entropy"};
  double gain = 1;
  if (std::ranges::count(fused, step.name) == 0) return gain;
  for (const Tensor& x : call.tensors) {
    if (x.defined() && is_floating(x.dtype())) gain = std::max(gain, magnitude(x));
  }
  return gain;
}

/// The roundings of one call. An op's error is relative to its largest intermediate value, not to a result
/// that may have cancelled. So a value's is at least that of 1, and a gradient's that of the incoming one.
class Rounding : public std::enable_shared_from_this<Rounding> {
 public:
  enum class Side { operand, result };

  Rounding(const Step& step, const Call& call, Dice& dice)
      : roundoff_(roundoff(step.precision)),
        rounds_forward_(step.rounds),
        gain_(gain_of(step, call)),
        dice_(dice) {}

  Tensor apply(const Tensor& tensor, Side side) {
    if (!tensor.defined() || !is_floating(tensor.dtype())) return tensor;
    if (!tensor.requires_grad()) return forward(tensor);
    const Function noise{"noise",
                         [this](ForwardContext&, const Tensors& x) { return Tensors{forward(x[0])}; },
                         [self = shared_from_this(), side](const BackwardContext&, const Tensors& grads) {
                           return Tensors{self->backward(grads[0], side)};
                         }};
    return noise({tensor})[0];
  }

 private:
  Tensor forward(const Tensor& value) {
    return rounds_forward_ ? shaken(value, roundoff_ * std::max(magnitude(value), 1.0), dice_)
                           : value.detach();
  }

  Tensor backward(const Tensor& gradient, Side side) {
    const double own = std::max(magnitude(gradient), smallest_normal_fp16);
    if (side == Side::result) incoming_ = std::max(incoming_, own);
    return shaken(gradient, roundoff_ * (side == Side::result ? own : std::max(own, gain_ * incoming_)),
                  dice_);
  }

  double roundoff_;
  bool rounds_forward_;
  double gain_;
  Dice& dice_;
  double incoming_ = 0;
};

void widen_tolerances(std::vector<double>& tolerances, const Tensors& noisy, const Tensors& exact) {
  tolerances.resize(exact.size());
  for (std::size_t i = 0; i < exact.size(); ++i) {
    if (exact[i].defined())
      tolerances[i] = std::max(tolerances[i], safety_factor * distance(noisy[i], exact[i]));
  }
}

}  // namespace

double roundoff(DType dtype) {
  if (is_half(dtype)) return dtype == DType::f16 ? 0x1p-11 : 0x1p-8;
  return dtype == DType::f32 ? 0x1p-22 : 0x1p-48;
}

double magnitude(const Tensor& tensor) {
  double largest = 0;
  for (const double element : tensor.to_vector<double>())
    largest =
        std::isnan(element) ? std::numeric_limits<double>::infinity() : std::max(largest, std::abs(element));
  return largest;
}

double distance(const Tensor& a, const Tensor& b) {
  const NoGrad no_grad;
  return magnitude(a.to(DType::f64) - b.to(DType::f64));
}

Tensor widened(const Tensor& tensor) { return is_floating(tensor.dtype()) ? tensor.to(DType::f64) : tensor; }

Program widened(const Program& program) {
  Program wide = keeping_everything(program);
  for (Input& leaf : wide.leaves) {
    if (is_floating(leaf.dtype)) leaf.dtype = DType::f64;
  }
  return wide;
}

Tensors in_fp64(const Step& step, const Call& call) {
  Call wide = call;
  for (Argument& argument : wide.arguments) {
    DType* dtype = std::get_if<DType>(&argument);
    if (dtype != nullptr && is_floating(*dtype)) *dtype = DType::f64;
  }
  Tensors results = as_written(step, wide);
  for (Tensor& result : results) result = widened(result);  // Integers alone give FP32.
  return results;
}

Evaluate with_noise(Dice& dice) {
  return [&dice](const Step& step, const Call& call) {
    const auto rounding = std::make_shared<Rounding>(step, call, dice);
    Call noisy = call;
    for (Tensor& tensor : noisy.tensors) tensor = rounding->apply(tensor, Rounding::Side::operand);
    Tensors results = in_fp64(step, noisy);
    for (Tensor& result : results) result = rounding->apply(result, Rounding::Side::result);
    return results;
  };
}

Expected::Expected(const Program& program) {
  const Program wide = widened(program);
  outcome = run(wide, Device::cpu(), in_fp64);
  Dice dice(program.seed);
  for (int i = 0; i < noisy_runs; ++i) {
    const Outcome noisy = run(wide, Device::cpu(), with_noise(dice));
    widen_tolerances(value_tolerances, noisy.values, outcome.values);
    widen_tolerances(gradient_tolerances, noisy.gradients, outcome.gradients);
  }
}

}  // namespace halftape::programs
