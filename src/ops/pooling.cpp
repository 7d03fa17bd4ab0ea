#include <halftape/ops.h>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/dtypes.h"
#include "ops/op.h"
#include "ops/window.h"

namespace halftape {
namespace {

enum class Pooling { max, mean };

Tensor pool(std::string_view name, Pooling pooling, const Tensor& x, Size2d kernel,
            const Pool2dOptions& options) {
  if (x.dim() == 3) return squeeze(pool(name, pooling, unsqueeze(x, 0), kernel, options), 0);
  require_floating(name, x.dtype());
  const Window window =
      checked_window(name, x.shape(), {kernel, options.stride.value_or(kernel), options.padding});
  check(2 * window.y.padding <= window.y.kernel && 2 * window.x.padding <= window.x.kernel, name,
        ": expected padding of at most half the kernel ", shape_of(kernel), ", got ",
        Shape{window.y.padding, window.x.padding});
  Op op(name, {x});
  op.depends_on(window.y.kernel, window.y.stride, window.y.padding, window.x.kernel, window.x.stride,
                window.x.padding);
  const std::int64_t planes = x.size(0) * x.size(1);
  const Shape shape{x.size(0), x.size(1), window.y.outputs, window.x.outputs};
  const Array in = arrays::contiguous(array_of(x));
  Array out = Array::empty(shape, x.dtype(), x.device());
  const DType tap_type = window.taps() <= 256 ? DType::u8 : DType::i32;
  const Array winners = pooling == Pooling::max ? Array::empty(shape, tap_type, x.device()) : Array();
  run(x.device(), PoolSpec{in.buffer(), out.buffer(), winners.buffer(), planes, window});
  op.save(winners);

  return op.finish(std::move(out), [planes, window](Backward& pass) {
    const Array grad = arrays::contiguous(pass.grad());
    const Array positions = pass.saved(0);
    Array grad_x = Array::empty(pass.input(0).shape, grad.dtype(), grad.device(), pass.category(0));
    run(grad.device(), PoolGradSpec{{grad_x.buffer(), grad.buffer(), positions.buffer(), planes, window}});
    pass.give(0, std::move(grad_x));
  });
}

}  // namespace

Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options) {
  return pool("max_pool2d", Pooling::max, x, kernel_size, options);
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const Pool2dOptions& options) {
  return pool("avg_pool2d", Pooling::mean, x, kernel_size, options);
}

}  // namespace halftape
