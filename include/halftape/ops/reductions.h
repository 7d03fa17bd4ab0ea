#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <optional>

#pragma GCC visibility push(default)
namespace halftape {

// Reductions add in FP32 or wider, and round once. An empty list of dimensions means all of them.

Tensor sum(const Tensor& x, std::optional<DType> dtype = {});
Tensor sum(const Tensor& x, int dim, bool keepdim = false, std::optional<DType> dtype = {});
Tensor sum(const Tensor& x, const Dims& dims, bool keepdim = false, std::optional<DType> dtype = {});
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, int dim, bool keepdim = false);
Tensor mean(const Tensor& x, const Dims& dims, bool keepdim = false);

// Without these, `{}` would mean dimension 0.
inline Tensor sum(const Tensor& x, std::initializer_list<std::int64_t> dims, bool keepdim = false,
                  std::optional<DType> dtype = {}) {
  return sum(x, Dims(dims), keepdim, dtype);
}
inline Tensor mean(const Tensor& x, std::initializer_list<std::int64_t> dims, bool keepdim = false) {
  return mean(x, Dims(dims), keepdim);
}

struct MaxResult {
  Tensor values;
  Tensor indices;
};

/// Ties share the gradient evenly.
Tensor max(const Tensor& x);
/// The first of several ties wins, and gets the gradient. NaN is larger than every number.
MaxResult max(const Tensor& x, int dim, bool keepdim = false);
/// You want `maximum`.
template <std::floating_point T>
void max(const Tensor& x, T value) = delete;
/// An index into the flattened tensor.
Tensor argmax(const Tensor& x);
Tensor argmax(const Tensor& x, int dim, bool keepdim = false);

using MinResult = MaxResult;

// These mirror `max` and `argmax`, and NaN wins here too.
Tensor min(const Tensor& x);
MinResult min(const Tensor& x, int dim, bool keepdim = false);
/// You want `minimum`.
template <std::floating_point T>
void min(const Tensor& x, T value) = delete;
Tensor argmin(const Tensor& x);
Tensor argmin(const Tensor& x, int dim, bool keepdim = false);

struct VarOptions {
  /// The squared deviations are divided by their number less this.
  double correction = 1;
  bool keepdim = false;
};

/// As accurate far from zero as near it. It keeps its input.
Tensor var(const Tensor& x, const VarOptions& options = {});
Tensor var(const Tensor& x, int dim, const VarOptions& options = {});
Tensor var(const Tensor& x, const Dims& dims, const VarOptions& options = {});
/// PyTorch's `unbiased` would be taken for a dimension. You want `{.correction = 0}`.
template <std::same_as<bool> T>
void var(const Tensor& x, T unbiased) = delete;
template <std::same_as<bool> T>
void var(const Tensor& x, int dim, T unbiased) = delete;

/// Where every element is -infinity, so is the result, and the gradient is 0. It keeps its input and result.
Tensor logsumexp(const Tensor& x, int dim, bool keepdim = false);
Tensor logsumexp(const Tensor& x, const Dims& dims, bool keepdim = false);

/// The vector norm of any order `p`, which may be infinite. The gradient is 0 where an element or the norm
/// is. It keeps its input and result.
Tensor norm(const Tensor& x, double p = 2);
Tensor norm(const Tensor& x, double p, int dim, bool keepdim = false);
Tensor norm(const Tensor& x, double p, const Dims& dims, bool keepdim = false);

// As for `sum`, these make a list in braces mean dimensions.
inline Tensor var(const Tensor& x, std::initializer_list<std::int64_t> dims, const VarOptions& options = {}) {
  return var(x, Dims(dims), options);
}
inline Tensor logsumexp(const Tensor& x, std::initializer_list<std::int64_t> dims, bool keepdim = false) {
  return logsumexp(x, Dims(dims), keepdim);
}
inline Tensor norm(const Tensor& x, double p, std::initializer_list<std::int64_t> dims,
                   bool keepdim = false) {
  return norm(x, p, Dims(dims), keepdim);
}

Tensor softmax(const Tensor& x, int dim, std::optional<DType> dtype = {});
Tensor log_softmax(const Tensor& x, int dim, std::optional<DType> dtype = {});

}  // namespace halftape
#pragma GCC visibility pop
