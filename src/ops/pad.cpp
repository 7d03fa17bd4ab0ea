#include <halftape/ops.h>

#include <algorithm>
#include <vector>

#include "backend/arrays.h"
#include "backend/run.h"
#include "core/check.h"
#include "ops/op.h"

namespace halftape {
namespace {

/// What `pad` adds to each dimension. A negative number crops.
struct Borders {
  Shape before;
  Shape after;

  Borders opposite() const {
    Borders other = *this;
    for (int dim = 0; dim < before.size(); ++dim) {
      other.before[dim] = -before[dim];
      other.after[dim] = -after[dim];
    }
    return other;
  }

  Shape around(Shape shape) const {
    for (int dim = 0; dim < shape.size(); ++dim) shape[dim] += before[dim] + after[dim];
    return shape;
  }

  /// How much of a dimension is left when it has been cropped.
  std::int64_t kept(int dim, std::int64_t size) const {
    return size + std::min<std::int64_t>(before[dim], 0) + std::min<std::int64_t>(after[dim], 0);
  }
};

Borders checked_borders(const Shape& shape, const std::vector<std::int64_t>& amounts) {
  constexpr std::int64_t largest = std::int64_t{1} << 60;
  const auto pairs = static_cast<std::int64_t>(amounts.size() / 2);
  check(amounts.size() % 2 == 0 && pairs <= shape.size(),
        "pad: expected a pair of amounts for some dimensions of ", shape, ", got ", amounts.size(),
        " amounts");
  Borders borders;
  for (int dim = 0; dim < shape.size(); ++dim) {
    const int pair = shape.size() - 1 - dim;
    const std::int64_t before = pair < pairs ? amounts[2 * pair] : 0;
    const std::int64_t after = pair < pairs ? amounts[2 * pair + 1] : 0;
    check(std::min(before, after) > -largest && std::max(before, after) < largest,
          "pad: expected amounts within 2^60, got ", Shape{before, after});
    borders.before.push_back(before);
    borders.after.push_back(after);
  }
  return borders;
}

/// Writes each element once: the borders of one dimension after another, and then the middle.
Array with_constant_borders(Array source, const Borders& borders, Scalar value,
                            MemoryCategory category = MemoryCategory::activations) {
  Array out = Array::empty(borders.around(source.shape()), source.dtype(), source.device(), category);
  Array middle = out;
  for (int dim = 0; dim < out.rank(); ++dim) {
    const std::int64_t kept = borders.kept(dim, source.size(dim));
    const std::int64_t first = std::max<std::int64_t>(borders.before[dim], 0);
    const std::int64_t cropped = first - borders.before[dim];
    if (first > 0) arrays::fill(middle.sliced(dim, 0, first), value);
    if (first + kept < out.size(dim)) arrays::fill(middle.sliced(dim, first + kept, out.size(dim)), value);
    middle = middle.sliced(dim, first, first + kept);
    source = source.sliced(dim, cropped, cropped + kept);
  }
  arrays::copy(middle, source);
  return out;
}

Tensor pad_with_constant(const Tensor& x, const Borders& borders, Scalar value) {
  for (int dim = 0; dim < x.dim(); ++dim) {
    check(borders.kept(dim, x.size(dim)) >= 0, "pad: expected to crop at most all of dimension ", dim, " of ",
          x.shape(), ", got ", Shape{borders.before[dim], borders.after[dim]});
  }
  Op op("pad", {x});
  op.depends_on(borders.before, borders.after, value);
  return op.finish(with_constant_borders(array_of(x), borders, value), [borders](Backward& pass) {
    pass.give(0, with_constant_borders(pass.grad(), borders.opposite(), 0, pass.category(0)));
  });
}

PadAxis checked_pad_axis(const Shape& shape, const Borders& borders, int dim, PadMode mode) {
  constexpr std::int64_t largest = 1 << 28;
  const std::int64_t size = shape[dim];
  const Shape amounts{borders.before[dim], borders.after[dim]};
  const std::int64_t most = std::max(amounts[0], amounts[1]);
  const std::int64_t outputs = size + amounts[0] + amounts[1];
  check(size > 0 && outputs > 0 && std::max({size, outputs, most}) < largest,
        "pad: expected from 1 to 2^28 elements in dimension ", dim, " of ", shape,
        ", both before and after adding ", amounts);
  check(mode != PadMode::reflect || most < size, "pad: expected to reflect less than the size of dimension ",
        dim, " of ", shape, ", got ", amounts);
  check(mode != PadMode::circular || most <= size, "pad: expected to wrap at most once around dimension ",
        dim, " of ", shape, ", got ", amounts);
  using enum PadAxis::Kind;
  return {mode == PadMode::reflect    ? reflect
          : mode == PadMode::circular ? circular
                                      : replicate,
          static_cast<int>(size), static_cast<int>(outputs), static_cast<int>(amounts[0])};
}

Tensor pad_with_copies(const Tensor& x, const Borders& borders, int pairs, PadMode mode) {
  const auto axis = [&](int pair) {
    return pair < pairs ? checked_pad_axis(x.shape(), borders, x.dim() - 1 - pair, mode) : PadAxis();
  };
  const PadSpec sizes{{}, {}, sub_shape(x.shape(), 0, x.dim() - pairs).numel(), axis(2), axis(1), axis(0)};
  const auto between = [sizes](const Array& in, const Array& out) {
    return PadSpec{in.buffer(), out.buffer(), sizes.count, sizes.z, sizes.y, sizes.x};
  };
  Op op("pad", {x});
  op.depends_on(borders.before, borders.after, mode);
  const Array in = arrays::contiguous(array_of(x));
  Array out = Array::empty(borders.around(x.shape()), x.dtype(), x.device());
  run(x.device(), between(in, out));
  return op.finish(std::move(out), [between](Backward& pass) {
    const Array grad = arrays::contiguous(pass.grad());
    Array grad_x = Array::empty(pass.input(0).shape, grad.dtype(), grad.device(), pass.category(0));
    run(grad.device(), PadGradSpec{between(grad_x, grad)});
    pass.give(0, std::move(grad_x));
  });
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, const PadOptions& options) {
  Borders borders = checked_borders(x.shape(), amounts);
  if (options.mode == PadMode::constant) return pad_with_constant(x, borders, options.value);
  const int pairs = static_cast<int>(amounts.size() / 2);
  check(pairs <= 3, "pad: expected at most 3 pairs of amounts unless the mode is constant, got ", pairs);
  check(options.value.real() == 0, "pad: expected a value only with the constant mode, got ",
        options.value.real());
  Tensor kept = x;
  // PyTorch wraps around what is left after cropping, though it reflects and replicates the whole.
  for (int dim = 0; options.mode == PadMode::circular && dim < x.dim(); ++dim) {
    const std::int64_t size = borders.kept(dim, x.size(dim));
    if (size == x.size(dim)) continue;
    const std::int64_t first = std::max<std::int64_t>(-borders.before[dim], 0);
    kept = slice(kept, dim, first, first + std::max<std::int64_t>(size, 0));
    borders.before[dim] += first;
    borders.after[dim] = std::max<std::int64_t>(borders.after[dim], 0);
  }
  return pad_with_copies(kept, borders, pairs, options.mode);
}

}  // namespace halftape
