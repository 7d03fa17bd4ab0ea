#pragma once

#include <halftape/autocast.h>
#include <halftape/tensor.h>

#include <functional>
#include <optional>

#include "random/program.h"

namespace halftape::programs {

/// A step's arguments, with the tensors that they name.
struct Call {
  Call(const Step& step, const Tensors& values);

  /// Undefined unless that argument is a value.
  const Tensor& operator[](int i) const { return tensors[i]; }
  bool has(int i) const { return !std::holds_alternative<None>(arguments[i]); }
  Scalar number(int i) const { return std::get<Scalar>(arguments[i]); }
  TensorOrScalar operand(int i) const {
    return tensors[i].defined() ? TensorOrScalar(tensors[i]) : number(i);
  }
  int integer(int i) const { return static_cast<int>(number(i).integer()); }
  double real(int i) const { return number(i).real(); }
  bool flag(int i) const { return integer(i) != 0; }
  const Shape& shape(int i) const { return std::get<Shape>(arguments[i]); }
  std::optional<DType> dtype(int i) const {
    return has(i) ? std::optional(std::get<DType>(arguments[i])) : std::nullopt;
  }

  Arguments arguments;
  Tensors tensors;
};

/// Gives an op's results. Checks wrap it to compute in FP64, add noise or hold values still.
using Evaluate = std::function<Tensors(const Step&, const Call&)>;
Tensors as_written(const Step& step, const Call& call);

Tensor tensor_of(const Input& leaf, Device device = {});
AutocastOptions autocast_options(const Step& scope);

/// Copies on the CPU, by value id. A gradient is undefined except for the leaves that got one.
struct Outcome {
  Tensors values;
  Tensors gradients;
};

Outcome run(const Program& program, Device device = {}, const Evaluate& evaluate = as_written);
/// Nothing if the program writes in place, and backward says that this has spoilt what was saved.
std::optional<Outcome> run_unless_a_write_is_refused(const Program& program, Device device,
                                                     const Evaluate& evaluate = as_written);

}  // namespace halftape::programs
