#pragma once

#include <halftape/tensor.h>
#include <halftape/tensor_tree.h>

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

/// BF16, or FP16 on a GPU without it; FP32 when mixed precision is not `enabled`.
DType default_dtype(bool enabled = true, Device device = default_device());

/// The type in which matmuls on `device` now run, or nothing where autocast is off.
std::optional<DType> autocast_dtype(Device device);

struct AutocastOptions {
  /// `f16` or `bf16`. By default the enclosing scope's, else `default_dtype`.
  std::optional<DType> dtype = {};
  bool enabled = true;
  /// Empty means all. Other devices keep the enclosing scope's setting.
  std::vector<Device> devices = {};
  /// Whether a weight's cast is reused until the outermost scope ends. By default the enclosing scope's, else
  /// on.
  std::optional<bool> cache = {};
};

/// While it lives, this thread's matmuls run in half precision and its sensitive ops in FP32.
class Autocast {
 public:
  [[nodiscard]] explicit Autocast(const AutocastOptions& options = {});
  [[nodiscard]] explicit Autocast(DType dtype) : Autocast(AutocastOptions{.dtype = dtype}) {}
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  struct Scope;
  std::unique_ptr<Scope> scope_;
};

/// Returns `fn` wrapped so that each call runs under `Autocast`. To wrap a module, pass `std::ref(module)`.
template <class Fn>
[[nodiscard]] auto autocast(Fn fn, AutocastOptions options = {}) {
  return detail::ScopedCall(std::move(fn), [options = std::move(options)] { return Autocast(options); });
}

struct AutocastTensorsOptions {
  std::optional<DType> dtype = {};
  bool enabled = true;
  /// When given, the scope covers only this device, and every tensor is moved to it.
  std::optional<Device> device = {};
  std::optional<bool> cache = {};
};

namespace detail {

AutocastOptions scope_options(const AutocastTensorsOptions& options);
Tensor convert_for_scope(const Tensor& tensor, std::optional<Device> device);

template <class Tree>
decltype(auto) convert_tree(Tree&& tree, std::optional<Device> device) {
  if constexpr (holds_tensors<std::remove_cvref_t<Tree>>()) {
    std::remove_cvref_t<Tree> converted = std::forward<Tree>(tree);
    for_each_tensor(converted, [&](Tensor& tensor) { tensor = convert_for_scope(tensor, device); });
    return converted;
  } else {
    return std::forward<Tree>(tree);
  }
}

}  // namespace detail

/// An open `Autocast` scope, and the tensors that were converted on entering it.
template <class Tree>
class [[nodiscard]] AutocastTensors {
 public:
  AutocastTensors(Tree tree, const AutocastTensorsOptions& options)
      : scope_(detail::scope_options(options)),
        tree_(detail::convert_tree(std::move(tree), options.device)) {}

  Tree& operator*() { return tree_; }
  Tree* operator->() { return &tree_; }

 private:
  Autocast scope_;
  Tree tree_;
};

/// Given a tensor, or any nesting of vector, map, tuple and optional: opens an `Autocast` scope and converts
/// the floating tensors to its half type, or to FP32 when it is disabled. Gradients flow back through that.
/// Given a callable: returns it wrapped so that each call does the same with its arguments.
template <class T>
[[nodiscard]] auto autocast_tensors(T subject, const AutocastTensorsOptions& options = {}) {
  if constexpr (detail::holds_tensors<T>()) {
    return AutocastTensors<T>(std::move(subject), options);
  } else {
    auto converting = [fn = std::move(subject), device = options.device](auto&&... args) mutable {
      return std::invoke(fn, detail::convert_tree(std::forward<decltype(args)>(args), device)...);
    };
    return autocast(std::move(converting), detail::scope_options(options));
  }
}

}  // namespace halftape
#pragma GCC visibility pop
