#include <halftape/ops.h>

#include "backend/arrays.h"
#include "backend/run.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

Tensor softmax_or_log(std::string_view name, const Tensor& x, int dim, std::optional<DType> asked, bool log) {
  if (x.dim() == 0) return squeeze(softmax_or_log(name, unsqueeze(x, 0), dim, asked, log), 0);
  const DType dtype = asked.value_or(fp32_under_autocast(x.dtype(), x.device()));
  require_floating(name, dtype);
  if (wrap_dim(name, dim, x.dim()) != x.dim() - 1) {
    return transpose(softmax_or_log(name, transpose(x, dim, -1), -1, dtype, log), dim, -1);
  }

  Op op(name, {x});
  const std::int64_t width = x.size(-1);
  const std::int64_t rows = width > 0 ? x.numel() / width : 0;
  const Array in = arrays::contiguous(array_of(x));
  Array y = Array::empty(x.shape(), dtype, x.device());
  if (rows > 0) run(x.device(), SoftmaxSpec{in.buffer(), y.buffer(), rows, width, log});
  op.save(y);
  return op.finish(std::move(y), [rows, width, log](Backward& pass) {
    const TensorMeta& meta = pass.input(0);
    const Array result = pass.saved(0);
    const Array grad = arrays::contiguous(pass.grad());
    Array grad_x = Array::empty(meta.shape, meta.dtype, meta.device);
    if (rows > 0)
      run(meta.device, SoftmaxGradSpec{result.buffer(), grad.buffer(), grad_x.buffer(), rows, width, log});
    pass.give(0, std::move(grad_x));
  });
}

}  // namespace

Tensor softmax(const Tensor& x, int dim, std::optional<DType> dtype) {
  return softmax_or_log("softmax", x, dim, dtype, false);
}

Tensor log_softmax(const Tensor& x, int dim, std::optional<DType> dtype) {
  return softmax_or_log("log_softmax", x, dim, dtype, true);
}

}  // namespace halftape
