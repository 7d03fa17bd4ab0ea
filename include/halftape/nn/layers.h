#pragma once

#include <halftape/nn/adaptable.h>
#include <halftape/ops.h>

#include <cstdint>

// Layers start on the CPU in FP32, with PyTorch's initial distributions and parameter names.

#pragma GCC visibility push(default)
namespace halftape::nn {

struct LinearOptions {
  bool bias = true;
};

class Linear : public Adaptable {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, LinearOptions options = {});
  /// Uses these tensors themselves, which ties them to any other module that has them.
  explicit Linear(const Tensor& weight, const Tensor& bias = {});
  explicit Linear(const Nf4Matrix& weight, const Tensor& bias = {});

  Tensor forward(const Tensor& x) override;
  /// `residual + (*this)(x)`, as `add_linear` does it.
  Tensor add_to(const Tensor& residual, const Tensor& x);
  const Tensor& weight() const { return adapted_weight(); }
  const Tensor& bias() const { return bias_; }

 protected:
  struct Lazy {};
  Linear(Lazy, std::int64_t out_features, LinearOptions options);

 private:
  Tensor bias_;
};

class Embedding : public Module {
 public:
  Embedding(std::int64_t count, std::int64_t width);
  /// Uses this table [count, width] itself.
  explicit Embedding(const Tensor& weight);

  Tensor forward(const Tensor& indices) override;
  const Tensor& weight() const { return weight_; }

 private:
  Tensor weight_;
};

struct LayerNormModuleOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

class LayerNorm : public Module {
 public:
  explicit LayerNorm(const Shape& normalized_shape, LayerNormModuleOptions options = {});
  explicit LayerNorm(std::int64_t width, LayerNormModuleOptions options = {})
      : LayerNorm(Shape{width}, options) {}

  Tensor forward(const Tensor& x) override;
  /// For a result that only matmuls will read: under autocast it is written straight in their type.
  Tensor forward_for_matmul(const Tensor& x) const;
  /// `x + residual`, and `forward_for_matmul` of that, in one pass.
  AddLayerNormResult add_for_matmul(const Tensor& x, const Tensor& residual) const;

  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  Shape shape_;
  double eps_;
  Tensor weight_;
  Tensor bias_;
};

struct RmsNormModuleOptions {
  double eps = 1e-6;
  bool elementwise_affine = true;
};

class RMSNorm : public Module {
 public:
  explicit RMSNorm(const Shape& normalized_shape, RmsNormModuleOptions options = {});
  explicit RMSNorm(std::int64_t width, RmsNormModuleOptions options = {}) : RMSNorm(Shape{width}, options) {}

  Tensor forward(const Tensor& x) override;
  /// For a result that only matmuls will read: under autocast it is written straight in their type.
  Tensor forward_for_matmul(const Tensor& x) const;
  /// `x + residual`, and `forward_for_matmul` of that, in one pass.
  AddLayerNormResult add_for_matmul(const Tensor& x, const Tensor& residual) const;

  const Tensor& weight() const { return weight_; }

 private:
  Shape shape_;
  double eps_;
  Tensor weight_;
};

class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);
  Tensor forward(const Tensor& x) override;

 private:
  double p_;
};

class ReLU : public Module {
 public:
  Tensor forward(const Tensor& x) override { return relu(x); }
};

class LeakyReLU : public Module {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}
  Tensor forward(const Tensor& x) override { return leaky_relu(x, negative_slope_); }

 private:
  double negative_slope_;
};

class Softplus : public Module {
 public:
  explicit Softplus(SoftplusOptions options = {}) : options_(options) {}
  Tensor forward(const Tensor& x) override { return softplus(x, options_); }

 private:
  SoftplusOptions options_;
};

class SiLU : public Module {
 public:
  Tensor forward(const Tensor& x) override { return silu(x); }
};

class Sigmoid : public Module {
 public:
  Tensor forward(const Tensor& x) override { return sigmoid(x); }
};

class Tanh : public Module {
 public:
  Tensor forward(const Tensor& x) override { return tanh(x); }
};

class Identity : public Module {
 public:
  Tensor forward(const Tensor& x) override { return x; }
};

class GELU : public Module {
 public:
  explicit GELU(GeluApproximation approximation = GeluApproximation::none) : approximation_(approximation) {}
  Tensor forward(const Tensor& x) override { return gelu(x, approximation_); }

 private:
  GeluApproximation approximation_;
};

}  // namespace halftape::nn
#pragma GCC visibility pop
