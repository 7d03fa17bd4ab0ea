#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

struct TensorOptions {
  /// `f32`, unless the factory's values have a type of their own.
  std::optional<DType> dtype = {};
  Device device = {};
  bool requires_grad = false;
};

/// The elements are not initialised.
Tensor empty(const Shape& shape, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& other);
Tensor ones_like(const Tensor& other);
/// 0, 1, ..., count - 1, as `i64` by default.
Tensor arange(std::int64_t count, const TensorOptions& options = {});
/// Uniform on [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Standard normal.
Tensor randn(const Shape& shape, const TensorOptions& options = {});

namespace detail {
Tensor from_host(const void* values, std::size_t count, DType dtype, const Shape& shape,
                 const TensorOptions& options);
}

/// Copies row-major values.
template <class T>
Tensor from_vector(const std::vector<T>& values, const Shape& shape, const TensorOptions& options = {}) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return detail::from_host(bytes.data(), bytes.size(), DType::boolean, shape, options);
  } else {
    return detail::from_host(values.data(), values.size(), dtype_of<T>(), shape, options);
  }
}

/// As in PyTorch, floating literals give `f32` and whole ones `i64`.
template <class T>
Tensor from_vector(std::initializer_list<T> values, const Shape& shape, TensorOptions options = {}) {
  if constexpr (std::is_arithmetic_v<T>) options.dtype = options.dtype.value_or(Scalar(T{}).dtype());
  return detail::from_host(values.begin(), values.size(), dtype_of<T>(), shape, options);
}

struct BlobOptions {
  DType dtype = DType::f32;
  Device device = {};
  /// In elements, none negative. Row-major by default.
  std::optional<Strides> strides = {};
  /// Called when the last tensor that shares the memory is gone.
  std::function<void(void*)> deleter = {};
};

/// Wraps the caller's memory without a copy. It does not count towards `memory_stats`.
Tensor from_blob(void* data, const Shape& shape, BlobOptions options = {});

}  // namespace halftape
#pragma GCC visibility pop
