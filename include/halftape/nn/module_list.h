#pragma once

#include <halftape/error.h>
#include <halftape/nn/module.h>

#include <concepts>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::nn {

/// Holds modules of the type `M`, named "0", "1" and so on, for a `forward` of your own to call.
template <std::derived_from<Module> M>
class ModuleListOf : public Module {
 public:
  ModuleListOf() = default;

  template <class First, class... Rest>
  requires(sizeof...(Rest) > 0 || !std::same_as<First, ModuleListOf>)
      ModuleListOf(First first, Rest... rest) {
    push_back(std::move(first));
    (push_back(std::move(rest)), ...);
  }

  /// Takes a module to move in, or a `shared_ptr` to one.
  template <class Layer>
  void push_back(Layer layer) {
    modules_.push_back(register_module(std::to_string(size()), std::move(layer)));
  }

  std::size_t size() const { return modules_.size(); }
  bool empty() const { return modules_.empty(); }
  M& operator[](std::size_t index) const {
    if (index >= size()) {
      throw Error("ModuleList: index " + std::to_string(index) + " is out of range for " +
                  std::to_string(size()) + " modules");
    }
    return *modules_[index];
  }
  /// Over `shared_ptr`s.
  auto begin() const { return modules_.begin(); }
  auto end() const { return modules_.end(); }

 private:
  std::vector<std::shared_ptr<M>> modules_;
};

using ModuleList = ModuleListOf<Module>;

}  // namespace halftape::nn
#pragma GCC visibility pop
