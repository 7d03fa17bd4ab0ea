#include "ops/dropout.h"

#include <halftape/ops.h>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/state.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

Array drop(Array values, const math::DropoutDraw& draw) {
  values = arrays::contiguous(values);
  Array out = arrays::reuse_or_empty(values, values.dtype());
  run(out.device(), RandomSpec{RandomSpec::Kind::dropout, draw, values.buffer(), out.buffer(), out.numel()});
  return out;
}

}  // namespace

Tensor dropout(const Tensor& x, double p, bool training) {
  if (checked_probability("dropout", p) == 0 || !training) return x;
  require_floating("dropout", x.dtype());
  Op op("dropout", {x});
  const auto draw = math::DropoutDraw::make(draw_random(), p);
  op.depends_on(p, draw.random);
  Array y = drop(array_of(x), draw);
  extend_recipe(y, array_of(x), [draw](const Array& source) { return drop(source, draw); });
  return op.finish(std::move(y), [draw](Backward& pass) {
    Array grad_x = drop(std::move(pass.grad()), draw);
    pass.give(0, std::move(grad_x));
  });
}

}  // namespace halftape
