#include <halftape/ops.h>

#include <utility>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "core/state.h"
#include "ops/dtypes.h"
#include "ops/op.h"

namespace halftape {
namespace {

enum class Turn { forward, back };

void rotate_into(const Array& out, const Array& source, const Array& positions, const Array& frequencies,
                 double scale, Turn turn) {
  if (out.numel() == 0) return;
  const Array x = source.stride(3) == 1 ? source : arrays::contiguous(source);
  run(x.device(), RotarySpec{.x = {.buffer = x.buffer(),
                                   .batch_stride = x.stride(0),
                                   .head_stride = x.stride(2),
                                   .row_stride = x.stride(1)},
                             .out = out.buffer(),
                             .positions = {positions.buffer(), positions.stride(0), positions.stride(1)},
                             .frequencies = frequencies.buffer(),
                             .batch = x.size(0),
                             .length = x.size(1),
                             .heads = x.size(2),
                             .pairs = x.size(3) / 2,
                             .cos_scale = scale,
                             .sin_scale = turn == Turn::forward ? scale : -scale});
}

}  // namespace

Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const Tensor& frequencies, double scale) {
  constexpr std::string_view name = "rotary_embedding";
  require_floating(name, x.dtype());
  require_indices(name, positions.dtype());
  check(x.dim() == 4 && x.size(3) % 2 == 0, name,
        ": expected [batch, length, heads, size] with an even size, got ", x.shape());
  const Shape tokens = sub_shape(x.shape(), 0, 2);
  check(positions.dim() > 0 && positions.size(-1) == x.size(1) && broadcasts_to(positions.shape(), tokens),
        name, ": expected positions ", Shape{x.size(1)}, " or ", tokens, ", got ", positions.shape());
  const Shape pairs{x.size(3) / 2};
  check(frequencies.shape() == pairs, name, ": expected frequencies ", pairs, ", got ", frequencies.shape());
  check(frequencies.dtype() == DType::f32 || frequencies.dtype() == DType::f64, name,
        ": expected frequencies in f32 or f64, since a position multiplies their error, got ",
        frequencies.dtype());
  check(!frequencies.requires_grad() || !execution_state().grad_enabled, name,
        ": frequencies get no gradient; detach() them");

  Op op(name, {x, positions, frequencies});
  op.depends_on(scale);
  const Array token_positions = array_of(positions).expanded(tokens);
  const Array pair_frequencies = arrays::contiguous(array_of(frequencies));
  op.save(token_positions);
  op.save(pair_frequencies);
  Array out = Array::empty(x.shape(), x.dtype(), x.device());
  rotate_into(out, array_of(x), token_positions, pair_frequencies, scale, Turn::forward);

  return op.finish(std::move(out), [scale](Backward& pass) {
    Array grad_x = arrays::reuse_or_empty(pass.grad(), pass.grad().dtype());
    rotate_into(grad_x, std::exchange(pass.grad(), {}), pass.saved(0), pass.saved(1), scale, Turn::back);
    pass.give(0, std::move(grad_x));
  });
}

}  // namespace halftape
