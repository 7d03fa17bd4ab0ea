#pragma once

#include <halftape/nn/module.h>

#include <memory>

#pragma GCC visibility push(default)
namespace halftape::nn {

/// Corrects a projection, as LoRA does: it returns `y` plus a function of the projection's input `x`. `y` is
/// the projection's result, to which a residual may have been added already.
class Adapter : public ModuleOf<Tensor(const Tensor& x, const Tensor& y)> {};

/// A module with a projection that can take an `Adapter`.
class Adaptable : public Module {
 public:
  /// The projection's weight [out, in].
  virtual const Tensor& adapted_weight() const = 0;

  /// It becomes the child `adapter`, in this module's mode. Null removes the present one.
  void set_adapter(std::shared_ptr<Adapter> adapter);
  /// Null if there is none.
  std::shared_ptr<Adapter> adapter() const;

 protected:
  /// `y`, after the adapter if there is one.
  Tensor adapted(const Tensor& x, const Tensor& y) const;
};

}  // namespace halftape::nn
#pragma GCC visibility pop
