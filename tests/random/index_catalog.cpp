#include "random/drawing.h"

namespace halftape::programs {
namespace {

/// A dimension of `x`, which has none that is empty, and its size.
std::pair<int, std::int64_t> some_dim_and_size(Draft& d, Value x) {
  const int dim = some_dim(d, x);
  return {dim, rank_of(d, x) > 0 ? d.shape(x)[dim] : 1};
}

Arguments draw_gather(Draft& d) {
  const Value x = d.pick({.elements = Elements::any, .filled = max_rank});
  const auto [dim, size] = some_dim_and_size(d, x);
  Shape shape;
  for (const std::int64_t whole : d.shape(x)) shape.push_back(d.one_in(4) ? d.between(1, whole) : whole);
  if (!shape.empty()) shape[dim] = d.size();
  if (!d.one_in(3)) return {x, dim, indices_below(d, size, shape)};
  const Value narrow = indices_below(d, size, d.narrowed(shape));
  return {x, dim, d.emit("expand", {narrow, shape})};
}

Arguments draw_scatter_add(Draft& d) {
  Arguments arguments = draw_gather(d);
  Shape shape = d.shape(std::get<Value>(arguments[2]));
  if (!shape.empty() && d.one_in(5)) ++shape.back();
  const DType dtype = d.dtype(std::get<Value>(arguments[0]));
  arguments.emplace_back(d.shaped(shape, d.one_in(4) ? d.floating_type() : dtype));
  return arguments;
}

Arguments draw_index_select(Draft& d) {
  const Value x = d.pick({.elements = Elements::any, .filled = max_rank});
  const auto [dim, size] = some_dim_and_size(d, x);
  const Shape shape = rank_of(d, x) == 0 || d.one_in(8) ? Shape() : Shape{d.size()};
  return {x, dim, indices_below(d, size, shape)};
}

Arguments draw_one_hot(Draft& d) {
  const int classes = d.between(1, 5);
  const Shape shape = d.shape(d.pick({Elements::any, 0, 3}));
  return {indices_below(d, classes, shape), classes};
}

Arguments draw_masked_fill(Draft& d) {
  const Value x = d.pick({Elements::any});
  const Value mask = d.shaped(d.compatible(d.shape(x)), DType::boolean);
  if (d.one_in(3)) return {x, mask, d.shaped({}, d.dtype(x))};
  return {x, mask, d.among<Scalar>({0, 3, 0.5, 2.0})};
}

Arguments draw_topk(Draft& d) {
  const Value x = d.pick({.elements = Elements::numbers, .filled = max_rank});
  const auto [dim, size] = some_dim_and_size(d, x);
  return {x, d.between(size > 2 ? 0 : 1, size), dim, !d.one_in(3)};
}

Arguments draw_cumsum(Draft& d) {
  Arguments arguments = along(d);
  arguments.push_back(maybe_type(d));
  return arguments;
}

Arguments draw_roll(Draft& d) {
  const Value x = d.pick({Elements::any});
  if (rank_of(d, x) == 0 || d.one_in(4)) return {x, Dims{d.between(-9, 9)}, Dims()};
  Dims shifts;
  Dims dims;
  for (int left = d.between(1, 3); left > 0; --left) {
    shifts.push_back(d.between(-5, 5));
    dims.push_back(some_dim(d, x));
  }
  return {x, shifts, dims};
}

Arguments draw_flip(Draft& d) {
  const Arguments reduced = reduction<Elements::any>(d);
  return {reduced[0], reduced[1]};
}

Arguments draw_triangle(Draft& d) { return {d.pick({Elements::any, 2}), d.between(-3, 3)}; }

Tensors call_topk(const Call& c) {
  const auto [values, indices] = topk(c[0], c.integer(1), c.integer(2), c.flag(3));
  return {values, indices};
}

}  // namespace

std::vector<CatalogOp> index_ops() {
  return {
      {"gather", draw_gather, HT_CALL(gather(c[0], c.integer(1), c[2])), exact},
      {"scatter_add", draw_scatter_add, HT_CALL(scatter_add(c[0], c.integer(1), c[2], c[3]))},
      {"index_select", draw_index_select, HT_CALL(index_select(c[0], c.integer(1), c[2])), exact},
      {"one_hot", draw_one_hot, HT_CALL(one_hot(c[0], c.integer(1))), exact},
      {"masked_fill", draw_masked_fill, HT_CALL(masked_fill(c[0], c[1], c.operand(2))), exact},
      {"topk", draw_topk, call_topk, exact, Kink::at_repeat},
      {"cumsum", draw_cumsum, HT_CALL(cumsum(c[0], c.integer(1), c.dtype(2)))},
      {"roll", draw_roll, HT_CALL(roll(c[0], c.shape(1), c.shape(2))), exact},
      {"flip", draw_flip, HT_CALL(flip(c[0], c.shape(1))), exact},
      {"tril", draw_triangle, HT_CALL(tril(c[0], c.integer(1))), exact},
      {"triu", draw_triangle, HT_CALL(triu(c[0], c.integer(1))), exact},
  };
}

}  // namespace halftape::programs
