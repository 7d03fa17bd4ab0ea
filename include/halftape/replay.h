#pragma once

#include <halftape/autograd.h>
#include <halftape/tensor.h>
#include <halftape/tensor_tree.h>

#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#pragma GCC visibility push(default)
namespace halftape {

/// True while a checkpoint replays its function. Use it to skip side effects, such as counters. In-place
/// methods of tensors need no such guard.
bool is_recomputing();

namespace detail {

/// While it lives, ops drop what they would save, and backward gets it back by calling `replay`.
class CheckpointScope {
 public:
  CheckpointScope(const Tensors& inputs, std::function<void(const Tensors&)> replay);
  ~CheckpointScope();
  CheckpointScope(const CheckpointScope&) = delete;
  CheckpointScope& operator=(const CheckpointScope&) = delete;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

template <class Fn>
concept PointsToCallable = requires(Fn fn) {
  typename Fn::element_type;
};

/// A callable that can be kept until backward: a copy, or for a module the module itself.
template <class Fn>
auto keep_callable(Fn&& fn) {
  using Plain = std::decay_t<Fn>;
  if constexpr (requires { fn.keep_for_replay(); }) {
    return [&fn, alive = fn.keep_for_replay()](auto&... args) {
      alive();  // Throws if the module is gone.
      return fn(args...);
    };
  } else if constexpr (PointsToCallable<Plain>) {
    return [pointer = Plain(std::forward<Fn>(fn))](auto&... args) { return (*pointer)(args...); };
  } else {
    return Plain(std::forward<Fn>(fn));
  }
}

/// The one way to recompute. Returns `fn(inputs...)`, and keeps only the inputs and a copy of `fn` for
/// backward.
template <class Fn, class... Inputs>
auto call_for_replay(Fn fn, Inputs&... inputs) {
  if (!is_grad_enabled()) return std::invoke(fn, inputs...);

  // The inputs are split. Their tensors go on the tape, where an enclosing checkpoint can drop them. Their
  // other values go in the closure, which puts the two together again for a replay.
  Tensors tensors;
  std::tuple<std::decay_t<Inputs>...> others(inputs...);
  for_each_tensor(others, [&](Tensor& tensor) { tensors.push_back(std::exchange(tensor, {})); });

  const CheckpointScope scope(tensors, [fn, others](const Tensors& restored) {
    auto arguments = others;
    auto next = restored.begin();
    for_each_tensor(arguments, [&](Tensor& tensor) { tensor = *next++; });
    auto fresh = fn;  // A callable with state starts each replay as it started the forward.
    std::apply(fresh, arguments);
  });
  return std::invoke(fn, inputs...);
}

}  // namespace detail
}  // namespace halftape
#pragma GCC visibility pop
