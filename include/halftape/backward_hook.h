#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#pragma GCC visibility push(default)
namespace halftape {

/// One op's part in a backward pass. The tensors are the pass's own: read them, but do not write to them.
struct BackwardStep {
  std::string op;
  /// See `Tape::index_of`.
  std::uint64_t id = 0;
  /// What it was given for each output; undefined for one of several that got nothing.
  Tensors grad_outputs = {};
  /// For each input, all that it has received so far; undefined for one that needs no gradient. For a leaf
  /// with no hooks of its own, `backward` gives its `grad()` itself, which later steps may add to.
  Tensors grad_inputs = {};
};

/// While it lives, this thread's backward passes call `hook` under `NoGrad` after each op's gradient. A hook
/// that waits single-steps the pass, and one that throws ends it.
class BackwardHook {
 public:
  [[nodiscard]] explicit BackwardHook(std::function<void(const BackwardStep&)> hook);
  ~BackwardHook();
  BackwardHook(const BackwardHook&) = delete;
  BackwardHook& operator=(const BackwardHook&) = delete;

 private:
  class Observer;
  std::unique_ptr<Observer> observer_;
};

/// Returns `fn` wrapped so that each call runs under a `BackwardHook`.
template <class Fn>
[[nodiscard]] auto with_backward_hook(std::function<void(const BackwardStep&)> hook, Fn fn) {
  return detail::ScopedCall(std::move(fn), [hook = std::move(hook)] { return BackwardHook(hook); });
}

}  // namespace halftape
#pragma GCC visibility pop
