#pragma once

#include <vector>

#include "random/dice.h"
#include "random/interpreter.h"

// How far rounding may move a program's results is measured, not guessed: the program runs in FP64 several
// times with noise of one rounding's size on all that each op reads and writes, forward and backward. The
// code for narrower types takes no part in that, so its faults cannot widen their own tolerance.

namespace halftape::programs {

/// An op's relative error: one rounding for a half type, which only stores; four for FP32, which also
/// computes; and more for FP64, which has to carry the noise.
double roundoff(DType dtype);
/// The largest magnitude, or 0 of no elements. NaN counts as infinite.
double magnitude(const Tensor& tensor);
/// The `magnitude` of the difference, taken in FP64.
double distance(const Tensor& a, const Tensor& b);

Tensor widened(const Tensor& tensor);
/// With FP64 leaves, and no checkpoints or save policies.
Program widened(const Program& program);
/// The `Evaluate` for a widened program.
Tensors in_fp64(const Step& step, const Call& call);
/// The same with noise. `dice` must outlive backward.
Evaluate with_noise(Dice& dice);

/// What a program should give on any back end, and within what `distance`, by value id.
struct Expected {
  explicit Expected(const Program& program);

  Outcome outcome;
  std::vector<double> value_tolerances;
  std::vector<double> gradient_tolerances;
};

}  // namespace halftape::programs
