#pragma once

#include <halftape/tensor.h>

#include <optional>

#pragma GCC visibility push(default)
namespace halftape {

// Elementwise ops broadcast and promote types as PyTorch does.

Tensor add(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor sub(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor mul(const TensorOrScalar& a, const TensorOrScalar& b);
/// True division: integers give `f32`.
Tensor div(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor pow(const TensorOrScalar& base, const TensorOrScalar& exponent);
Tensor maximum(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor minimum(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b);
/// `{}` leaves a bound out. Where `min` is above `max`, the result is `max`. It keeps `x` and the bounds.
/// An element right on a bound gets no gradient, or half of it if a bound is a tensor.
Tensor clamp(const Tensor& x, const std::optional<TensorOrScalar>& min,
             const std::optional<TensorOrScalar>& max = {});
/// Here an undefined bound is left out. Without this overload, `std::clamp` would match three tensors better.
Tensor clamp(const Tensor& x, const Tensor& min, const Tensor& max);

Tensor eq(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor ne(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor lt(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor le(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor gt(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor ge(const TensorOrScalar& a, const TensorOrScalar& b);

Tensor neg(const Tensor& x);
Tensor abs(const Tensor& x);
/// -1, 0 or 1, and 0 for NaN.
Tensor sign(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor silu(const Tensor& x);
/// Booleans: false for an infinity or NaN.
Tensor isfinite(const Tensor& x);

// These four keep their input.
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor erf(const Tensor& x);
// These two keep their result.
Tensor rsqrt(const Tensor& x);
Tensor expm1(const Tensor& x);

/// It keeps its result, or its input if the slope is negative.
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);

struct SoftplusOptions {
  double beta = 1;
  /// Where `beta * x` is above this, the result is `x`.
  double threshold = 20;
};

/// `log(1 + exp(beta * x)) / beta`. It keeps its input.
Tensor softplus(const Tensor& x, const SoftplusOptions& options = {});

enum class GeluApproximation { none, tanh };
Tensor gelu(const Tensor& x, GeluApproximation approximation = GeluApproximation::none);
/// `silu(gate) * up` for tensors of one shape, rounded once. It keeps only its inputs.
Tensor swiglu(const Tensor& gate, const Tensor& up);
/// Keeps no mask: backward draws the same random numbers again.
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

inline Tensor operator-(const Tensor& x) { return neg(x); }
inline Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b) { return add(a, b); }
inline Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b) { return sub(a, b); }
inline Tensor operator*(const TensorOrScalar& a, const TensorOrScalar& b) { return mul(a, b); }
inline Tensor operator/(const TensorOrScalar& a, const TensorOrScalar& b) { return div(a, b); }
inline Tensor operator==(const TensorOrScalar& a, const TensorOrScalar& b) { return eq(a, b); }
inline Tensor operator!=(const TensorOrScalar& a, const TensorOrScalar& b) { return ne(a, b); }
inline Tensor operator<(const TensorOrScalar& a, const TensorOrScalar& b) { return lt(a, b); }
inline Tensor operator<=(const TensorOrScalar& a, const TensorOrScalar& b) { return le(a, b); }
inline Tensor operator>(const TensorOrScalar& a, const TensorOrScalar& b) { return gt(a, b); }
inline Tensor operator>=(const TensorOrScalar& a, const TensorOrScalar& b) { return ge(a, b); }

inline Tensor operator!(const Tensor& x) { return eq(x, false); }
/// For boolean tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);

}  // namespace halftape
#pragma GCC visibility pop
