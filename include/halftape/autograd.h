#pragma once

#include <halftape/tensor.h>

#include <cstddef>
#include <functional>
#include <string>
#include <utility>

#pragma GCC visibility push(default)
namespace halftape {

bool is_grad_enabled();

/// Turns recording on or off for this thread.
class GradMode {
 public:
  [[nodiscard]] explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

class NoGrad : GradMode {
 public:
  [[nodiscard]] NoGrad() : GradMode(false) {}
};

/// Returns `fn` wrapped so that each call runs under `NoGrad`.
template <class Fn>
[[nodiscard]] auto no_grad(Fn fn) {
  return detail::ScopedCall(std::move(fn), [] { return NoGrad(); });
}

struct GradOptions {
  /// One seed for each output. An output with a single element needs none.
  Tensors grad_outputs = {};
  bool retain_graph = false;
  /// Double backward is not supported: `true` is an error that says so.
  bool create_graph = false;
  /// An input that no output depends on gives an undefined tensor rather than an error.
  bool allow_unused = false;
};

/// The gradients of `outputs` with respect to `inputs`, which need not be leaves. No `grad()` changes.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options = {});

class ForwardContext {
 public:
  virtual bool needs_input_grad(std::size_t input) const = 0;
  /// Hands tensors to the tape, which checks their versions and lets a checkpoint drop them. It takes them
  /// when `forward` returns, so one that `forward` made may be filled after this call.
  virtual void save_for_backward(const Tensors& tensors) = 0;
  /// Integer and boolean outputs need no marking.
  virtual void mark_non_differentiable(std::size_t output) = 0;

 protected:
  ~ForwardContext() = default;
};

class BackwardContext {
 public:
  virtual bool needs_input_grad(std::size_t input) const = 0;
  virtual const Tensors& saved_tensors() const = 0;

 protected:
  ~BackwardContext() = default;
};

/// An op with a gradient of your own. Both parts run under `NoGrad`, and `backward` under the autocast
/// state that `forward` had.
struct Function {
  std::string name;
  std::function<Tensors(ForwardContext&, const Tensors& inputs)> forward;
  /// Gets one gradient for each output, zeros for an unused one. Returns one for each input, undefined
  /// where there is none. It should capture no tensors: the tape cannot count or drop those.
  std::function<Tensors(const BackwardContext&, const Tensors& grad_outputs)> backward;

  Tensors operator()(const Tensors& inputs) const;
};

}  // namespace halftape
#pragma GCC visibility pop
