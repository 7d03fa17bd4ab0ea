#include "ops/recurrence.h"
#include "random/drawing.h"

namespace halftape::programs {
namespace {

Value with_filled_dims(Draft& d) {
  return d.pick({.elements = Elements::any, .min_rank = 1, .filled = max_rank});
}

Arguments draw_select(Draft& d) {
  const Value x = with_filled_dims(d);
  const int dim = some_dim(d, x);
  const auto size = static_cast<int>(d.shape(x)[dim]);
  return {x, dim, d.between(-size, size - 1)};
}

Arguments draw_split(Draft& d) {
  const Value x = d.pick({Elements::any, 1});
  const int dim = some_dim(d, x);
  return {x, d.shape(x)[dim] / 4 + d.between(1, 3), dim};
}

Arguments draw_chunk(Draft& d) {
  const Value x = d.pick({Elements::any, 1});
  return {x, d.between(1, 4), some_dim(d, x)};
}

Arguments draw_unbind(Draft& d) {
  const Value x = with_filled_dims(d);
  const int dim = some_dim(d, x);
  return {d.shape(x)[dim] > 4 ? d.emit("slice", {x, dim, 0, 4, 1}) : x, dim};
}

/// The dimension comes first.
Arguments draw_stack(Draft& d) {
  const Value x = d.pick({Elements::any, 0, 4});
  Arguments arguments{d.between(-rank_of(d, x) - 1, rank_of(d, x)), x};
  for (int left = d.between(0, 2); left > 0; --left)
    arguments.emplace_back(d.shaped(d.shape(x), d.one_in(2) ? d.dtype(x) : d.floating_type()));
  return arguments;
}

/// The input, `h`, `c`, two weights, two biases and whether it runs backwards.
Arguments draw_recurrence(Draft& d) {
  const Value x = d.shaped({d.between(1, 3), d.size(), d.between(1, 3)}, d.floating_type());
  const bool is_lstm = d.one_in(2);
  const bool has_bias = d.one_in(2);
  const int width = d.between(1, 3);
  const int gates = (is_lstm ? 4 : 3) * width;
  const auto state = [&] { return factor(d, x, {d.shape(x)[1], width}); };
  const auto bias = [&] { return has_bias ? Argument(factor(d, x, {gates})) : None(); };
  return {x,
          state(),
          is_lstm ? Argument(state()) : None(),
          factor(d, x, {gates, d.shape(x)[2]}),
          factor(d, x, {gates, width}),
          bias(),
          bias(),
          d.one_in(2)};
}

Tensors call_recurrence(const Call& c) {
  const auto [output, last] = recurrence(c[0], {c[1], c[2]}, {c[3], c[4], c[5], c[6]}, c.flag(7));
  return c.has(2) ? Tensors{output, last.first, last.second} : Tensors{output, last.first};
}

}  // namespace

std::vector<CatalogOp> shape_ops() {
  return {
      {"select", draw_select, HT_CALL(select(c[0], c.integer(1), c.integer(2))), exact},
      {"split", draw_split, HT_CALL(split(c[0], c.integer(1), c.integer(2))), exact},
      {"chunk", draw_chunk, HT_CALL(chunk(c[0], c.integer(1), c.integer(2))), exact},
      {"unbind", draw_unbind, HT_CALL(unbind(c[0], c.integer(1))), exact},
      {"stack", draw_stack, HT_CALL(stack({c.tensors.begin() + 1, c.tensors.end()}, c.integer(0))), exact},
      {"recurrence", draw_recurrence, call_recurrence, product},
  };
}

}  // namespace halftape::programs
