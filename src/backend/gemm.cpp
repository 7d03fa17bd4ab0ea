#include <utility>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/gpu.h"

namespace halftape::arrays {
namespace {

/// Nothing unless the rows or the columns are contiguous and apart, as BLAS wants them.
std::optional<Matrix> layout_of(const Array& array) {
  const std::int64_t rows = array.size(-2);
  const std::int64_t columns = array.size(-1);
  const std::int64_t batch_stride = array.rank() == 3 && array.size(0) > 1 ? array.stride(0) : 0;
  // The stride of a dimension of size 1 means nothing, so it is replaced by one that is valid.
  const std::int64_t row_stride = rows == 1 ? columns : array.stride(-2);
  if ((columns == 1 || array.stride(-1) == 1) && row_stride >= columns) {
    return Matrix{{}, row_stride, 1, batch_stride};
  }
  const std::int64_t column_stride = columns == 1 ? rows : array.stride(-1);
  if ((rows == 1 || array.stride(-2) == 1) && column_stride >= rows) {
    return Matrix{{}, 1, column_stride, batch_stride};
  }
  return std::nullopt;
}

Matrix as_matrix(const Array& array, Buffer buffer) {
  Matrix matrix = layout_of(array).value();
  matrix.buffer = buffer;
  return matrix;
}

/// cuBLAS has no product of mixed types, and none of BF16 before compute capability 8.0. Widening is exact,
/// so the result is the same.
void gemm_widened(const Array& out, const Array& a, const Array& b, const GemmOptions& options) {
  const auto widened = [](const Array& array) {
    if (!array.defined() || array.dtype() == DType::f32) return array;
    return clone(array, DType::f32, MemoryCategory::workspace);
  };
  const Array sums = widened(out);
  gemm(sums, widened(a), widened(b),
       {widened(options.bias), widened(options.addend), {}, options.scale, options.factor});
  if (out.dtype() != DType::f32) copy(out, sums);
}

}  // namespace

void gemm(const Array& out, const Array& a, const Array& b, const GemmOptions& options) {
  const bool empty = out.numel() == 0 || a.size(-1) == 0;
  const bool mixed = a.dtype() != b.dtype() || (is_half(out.dtype()) && out.dtype() != a.dtype());
  const bool widens =
      out.device().is_cuda() &&
      (mixed || (a.dtype() == DType::bf16 && !gpu::properties_or_stand_in(out.device()).supports_bf16));
  const bool sums_rows = options.row_sums.defined() && !empty && !widens && a.transposed().is_contiguous();
  if (options.row_sums.defined() && !sums_rows)
    copy(options.row_sums, sum_to(a.transposed(), {a.size(0)}, out.dtype()));
  if (empty) {
    const auto or_zero = [](const Array& term) { return term.defined() ? MapInput(term) : MapInput(0); };
    return map_into(out, fn::Add{}, {or_zero(options.bias), or_zero(options.addend)});
  }
  if (widens) return gemm_widened(out, a, b, options);

  Array addend = options.addend;
  if (addend.defined() && addend.strides() != out.strides()) copy(out, std::exchange(addend, out));
  const Array left = layout_of(a) ? a : contiguous(a);
  const Array right = layout_of(b) ? b : contiguous(b);
  const Array bias = options.bias.defined() ? contiguous(options.bias) : Array();
  const Visits visits;
  // It may be `out`, whose values must then be fetched.
  const Matrix added = addend.defined() ? as_matrix(addend, addend.buffer()) : Matrix{};
  run(out.device(), GemmSpec{.a = as_matrix(left, left.buffer()),
                             .b = as_matrix(right, right.buffer()),
                             .out = as_matrix(out, out.buffer_to_overwrite()),
                             .m = out.size(-2),
                             .n = out.size(-1),
                             .k = a.size(-1),
                             .batch = out.rank() == 3 ? out.size(0) : 1,
                             .bias = bias.buffer(),
                             .addend = added,
                             .row_sums = sums_rows ? options.row_sums.buffer() : Buffer(),
                             .scale = options.scale,
                             .factor = options.factor.buffer()});
}

}  // namespace halftape::arrays
