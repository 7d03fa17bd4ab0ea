#include "ops/dtypes.h"

#include <halftape/autocast.h>

#include <optional>

#include "core/check.h"

namespace halftape {
namespace {

int kind_of(DType dtype) { return is_floating(dtype) ? 2 : dtype == DType::boolean ? 0 : 1; }
int rank_of(const TensorOrScalar& x) { return !x.tensor().defined() ? 0 : x.tensor().dim() == 0 ? 1 : 2; }
DType own_type(const TensorOrScalar& x) {
  return x.tensor().defined() ? x.tensor().dtype() : x.scalar().dtype();
}

}  // namespace

DType result_type(const TensorOrScalar& a, const TensorOrScalar& b) {
  if (rank_of(a) == rank_of(b)) return promote_types(own_type(a), own_type(b));
  const DType higher = own_type(rank_of(a) > rank_of(b) ? a : b);
  const DType lower = own_type(rank_of(a) > rank_of(b) ? b : a);
  return kind_of(lower) > kind_of(higher) ? lower : higher;
}

DType fp32_under_autocast(DType dtype, Device device) {
  return is_half(dtype) && autocast_dtype(device) ? DType::f32 : dtype;
}

DType half_under_autocast(std::string_view op,
                          std::initializer_list<std::reference_wrapper<const Tensor>> inputs) {
  const std::optional<DType> half = autocast_dtype(inputs.begin()->get().device());
  std::optional<DType> common;
  for (const Tensor& input : inputs) {
    if (!input.defined()) continue;
    require_floating(op, input.dtype());
    const DType dtype = half && input.dtype() != DType::f64 ? *half : input.dtype();
    if (!common) common = dtype;
    check(dtype == *common, op, ": expected inputs of one type, got ", *common, " and ", dtype,
          "; convert one with to(), or use Autocast");
  }
  return *common;
}

void require_floating(std::string_view op, DType dtype) {
  check(is_floating(dtype), op, ": expected a floating type, got ", dtype);
}

void require_indices(std::string_view op, DType dtype) {
  check(kind_of(dtype) == 1, op, ": expected indices of type i64, i32 or u8, got ", dtype);
}

}  // namespace halftape
