#include "random/drawing.h"

namespace halftape::programs {
namespace {

/// Targets, ignore_index and reduction.
Arguments with_targets(Draft& d, Arguments arguments, const Shape& rows, std::int64_t classes) {
  const int ignored = d.among({-100, -1, 0});
  const auto label = [&] { return d.one_in(4) ? ignored : d.between(0, classes - 1); };
  const Value targets =
      d.one_in(2) ? indices_below(d, classes, rows) : d.leaf(rows, DType::i64, false, label);
  arguments.insert(arguments.end(), {targets, ignored, d.between(0, 2)});
  return arguments;
}

Arguments draw_mse_loss(Draft& d) {
  const Value x = d.pick();
  return {x, d.shaped(d.shape(x), d.floating_type()), d.between(0, 2)};
}

Arguments draw_cross_entropy(Draft& d) {
  const Value logits = d.pick({.min_rank = 1, .filled = 1});
  return with_targets(d, {logits}, without_last(d.shape(logits), 1), d.shape(logits).back());
}

Arguments draw_linear_cross_entropy(Draft& d) {
  const Value x = d.pick({.min_rank = 1});
  const int classes = std::max(d.size(), 1);
  Arguments arguments = with_targets(d, linear_to(d, x, classes), without_last(d.shape(x), 1), classes);
  arguments.push_back(d.one_in(2) ? Argument(d.between(2, 5)) : None());
  return arguments;
}

Arguments draw_count_targets(Draft& d) {
  return {indices_below(d, 3, d.shape(d.pick())), d.among({-100, 0})};
}

Tensors call_linear_cross_entropy(const Call& c) {
  const std::optional<std::int64_t> chunk_rows =
      c.has(6) ? std::optional(c.number(6).integer()) : std::nullopt;
  return {linear_cross_entropy(c[0], c[1], c[3], {c[2], c.integer(4), reduction_at(c, 5), chunk_rows})};
}

}  // namespace

std::vector<CatalogOp> maths_ops() {
  using enum Elements;
  using enum Kink;
  return {
      {"mse_loss", draw_mse_loss, HT_CALL(mse_loss(c[0], c[1], reduction_at(c, 2)))},
      {"cross_entropy", draw_cross_entropy,
       HT_CALL(cross_entropy(c[0], c[1], {c.integer(2), reduction_at(c, 3)}))},
      {"linear_cross_entropy", draw_linear_cross_entropy, call_linear_cross_entropy, product},
      {"count_targets", draw_count_targets, HT_CALL(count_targets(c[0], c.integer(1))), exact},

  };
}

}  // namespace halftape::programs
