#pragma once

#include <halftape/nf4.h>
#include <halftape/nn/module.h>

#include <memory>
#include <optional>

#pragma GCC visibility push(default)
namespace halftape::nn {

/// Corrects a projection, as LoRA does: it returns `y` plus a function of the projection's input `x`. `y` is
/// the projection's result, to which a residual may have been added already.
class Adapter : public ModuleOf<Tensor(const Tensor& x, const Tensor& y)> {};

/// A module with a projection that can take an `Adapter`, and whose frozen weight can be quantised.
class Adaptable : public Module {
 public:
  /// The projection's parameter: its weight, or once that is quantised, `Nf4Matrix::bytes`.
  const Tensor& adapted_weight() const { return weight_; }
  /// [out, in]
  const Shape& weight_shape() const { return quantized_ ? quantized_->shape() : weight_.shape(); }

  /// Puts an `Nf4Matrix` in the frozen weight's place, under the same name. Another module that has the
  /// weight keeps it as it was.
  void quantize_nf4();
  bool is_quantized() const { return quantized_.has_value(); }

  /// It becomes the child `adapter`, in this module's mode. Null removes the present one.
  void set_adapter(std::shared_ptr<Adapter> adapter);
  /// Null if there is none.
  std::shared_ptr<Adapter> adapter() const;

 protected:
  /// Each names the projection's weight. The caller registers the parameter.
  void set_weight(const Tensor& weight) { weight_ = weight; }
  void set_weight(const Nf4Matrix& weight);
  /// The weight to multiply `x` by. A quantised one is decoded, so let go of it after the product.
  Tensor weight_for(const Tensor& x) const;
  /// `linear(x, weight, bias)`, plus any residual, after the adapter if there is one.
  Tensor projection(const Tensor& x, const Tensor& bias, const Tensor& residual = {}) const;

 private:
  Tensor weight_;
  std::optional<Nf4Matrix> quantized_;
};

}  // namespace halftape::nn
#pragma GCC visibility pop
