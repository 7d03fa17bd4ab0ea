#include <halftape/ops.h>

#include <cmath>
#include <limits>
#include <utility>

#include "core/check.h"
#include "core/shape.h"

namespace halftape {
namespace {

/// `value` as a number that promotes no tensor of `dtype`. As in PyTorch, a finite one must not overflow.
Scalar fill_value_in(DType dtype, Scalar value) {
  if (dtype == DType::boolean) return value.real() != 0;
  if (dtype == DType::f64 || (dtype == DType::i64 && !is_floating(value.dtype()))) return value;
  const double real = value.real();
  const auto [lowest, highest] = [&]() -> std::pair<double, double> {
    switch (dtype) {
      case DType::u8: return {0, UINT8_MAX};
      case DType::i32: return {INT32_MIN, INT32_MAX};
      case DType::i64: return {-0x1p63, std::nextafter(0x1p63, 0)};
      case DType::f16: return {-0x1.ffcp15, 0x1.ffcp15};
      case DType::bf16: return {-0x1.fep127, 0x1.fep127};
      default: return {std::numeric_limits<float>::lowest(), std::numeric_limits<float>::max()};
    }
  }();
  check((real >= lowest && real <= highest) || (is_floating(dtype) && !std::isfinite(real)),
        "masked_fill: expected a value that ", dtype, " can hold, got ", real);
  return is_floating(dtype) ? value : Scalar(static_cast<std::int64_t>(real));
}

}  // namespace

Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrScalar& value) {
  check(mask.dtype() == DType::boolean, "masked_fill: expected a boolean mask, got ", mask.dtype());
  broadcast_shapes("masked_fill", x.shape(), mask.shape());
  const Tensor& point = value.tensor();
  for (const Tensor& other : {mask, point.defined() ? point : x}) {
    check(other.device() == x.device(), "masked_fill: expected all tensors on one device, got ", x.device(),
          " and ", other.device());
  }
  if (!point.defined()) return where(mask, fill_value_in(x.dtype(), value.scalar()), x);
  check(point.dim() == 0, "masked_fill: expected a value with no dimensions, got ", point.shape());
  return where(mask, point.to(x.dtype()), x);
}

}  // namespace halftape
