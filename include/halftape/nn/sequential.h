#pragma once

#include <halftape/nn/module.h>

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::nn {

using halftape::CheckpointRun;

/// A `scan` over modules, named "0", "1" and so on. Each may be given as a module to move in, a
/// `shared_ptr` to one, or a function from tensor to tensor.
class Sequential : public Module {
 public:
  Sequential() = default;

  template <class First, class... Rest>
  requires(sizeof...(Rest) > 0 || !std::same_as<std::remove_cvref_t<First>, Sequential>)
      Sequential(First&& first,
                 Rest&&... rest) {  // NOLINT(bugprone-forwarding-reference-overload): constrained
    push_back(std::forward<First>(first));
    (push_back(std::forward<Rest>(rest)), ...);
  }

  template <class Layer>
  void push_back(Layer layer) {
    if constexpr (std::derived_from<Layer, Module>)
      append(std::make_shared<Layer>(std::move(layer)));
    else if constexpr (std::convertible_to<Layer, std::shared_ptr<Module>>)
      append(std::move(layer));
    else
      append_function(std::move(layer));
  }

  std::size_t size() const { return named_children().size(); }
  Module& operator[](std::size_t index) const;
  Tensor forward(const Tensor& x) override;
  /// Runs one child on the tensor that the one before it gave.
  using ChildCall = std::function<Tensor(Module& child, std::size_t index, const Tensor& x)>;
  /// A call for children that take further inputs, which `call_child` holds by value, since it may run again
  /// during backward.
  Tensor call_each(const Tensor& x, ChildCall call_child);
  /// Runs may nest, but not cross. Each replays once, so a module in k of them runs forward k + 1 times.
  void set_checkpoint_runs(std::vector<CheckpointRun> runs);
  /// By their beginnings, outermost first.
  const std::vector<CheckpointRun>& checkpoint_runs() const;
  /// See `checkpoint_sequential`.
  Tensor run_in_segments(int segments, const Tensor& x) const;

 private:
  Tensor run_children(const Tensor& x, const std::vector<CheckpointRun>& runs,
                      ChildCall call_child = {}) const;
  void append(std::shared_ptr<Module> module);
  void append_function(std::function<Tensor(const Tensor&)> function);

  std::shared_ptr<std::vector<CheckpointRun>> runs_ = std::make_shared<std::vector<CheckpointRun>>();
};

}  // namespace halftape::nn

namespace halftape {

/// Runs `layers` in `segments` even runs and checkpoints all but the last, which backward needs at once.
inline Tensor checkpoint_sequential(const nn::Sequential& layers, int segments, const Tensor& x) {
  return layers.run_in_segments(segments, x);
}

}  // namespace halftape
#pragma GCC visibility pop
