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

Tensor softmax(const Tensor& x, int dim, std::optional<DType> dtype = {});
Tensor log_softmax(const Tensor& x, int dim, std::optional<DType> dtype = {});

}  // namespace halftape
#pragma GCC visibility pop
