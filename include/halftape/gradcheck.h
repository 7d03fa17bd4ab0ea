#pragma once

#include <halftape/tensor.h>

#include <functional>
#include <optional>

#pragma GCC visibility push(default)
namespace halftape {

struct GradcheckOptions {
  /// The step, and the difference allowed: `atol + rtol * |finite difference|`. They default to 1e-6, 1e-5
  /// and 1e-3 if all is `f64`, and to 1e-2, 1e-3 and 1e-2 if anything is `f32`.
  std::optional<double> eps = {};
  std::optional<double> atol = {};
  std::optional<double> rtol = {};
  /// Whether a difference is an `Error` that says where it is, or the result `false`.
  bool raise_exception = true;
};

/// Compares backward with central differences, for every element of each output against every element of each
/// input that requires a gradient: at most 2^24 pairs.
///
/// It nudges the inputs in place and puts them back, so `fn` may reach them some other way, as a module does
/// its parameters. Each call of `fn` draws the same random numbers. No `grad()` changes, but a graph that had
/// saved an input will find it written.
bool gradcheck(const std::function<Tensors(const Tensors&)>& fn, const Tensors& inputs,
               const GradcheckOptions& options = {});
bool gradcheck(const std::function<Tensor(const Tensors&)>& fn, const Tensors& inputs,
               const GradcheckOptions& options = {});

}  // namespace halftape
#pragma GCC visibility pop
