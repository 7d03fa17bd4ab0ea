#include <limits>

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

/// Abandons the op unless `a` and `b` are clear of each other, or tie in every run.
void keep_apart(Draft& d, const Argument& a, const Argument& b) {
  if (!std::holds_alternative<None>(a) && !std::holds_alternative<None>(b)) d.emit("lt", {a, b});
}

Arguments draw_clamp(Draft& d) {
  const Value x = d.pick({Elements::numbers});
  const bool tensors = d.one_in(2);
  const auto bound = [&](std::initializer_list<Scalar> numbers) -> Argument {
    if (!tensors) return d.among(numbers);
    const Shape shape = d.narrowed(d.shape(x));
    return d.shaped(shape, d.floating_type());
  };
  const int left_out = d.between(0, 3);
  const Argument low = left_out == 0 ? None() : bound({-1, 0, -0.5, 0.25});
  const Argument high = left_out == 1 ? None() : bound({1, 2, 0.75, 0.125});
  keep_apart(d, x, low);
  keep_apart(d, x, high);
  if (tensors) keep_apart(d, low, high);
  return {x, low, high};
}

Arguments draw_softplus(Draft& d) {
  const Value x = d.pick();
  const double beta = d.among({1.0, 2.0, -0.5});
  // The result jumps at the threshold, so no leaf may sit on it.
  const double threshold = d.among({20.3, 1.3});
  keep_apart(d, x, threshold / beta);
  return {x, beta, threshold};
}

Arguments draw_leaky_relu(Draft& d) { return {d.pick(), d.among({0.01, 0.0, 0.25, -0.5})}; }

/// A tensor, dimensions and keepdim.
Arguments filled_reduction(Draft& d) {
  const Value x = d.pick({.filled = max_rank});
  Dims dims;
  for (int dim = 0, rank = rank_of(d, x); dim < rank; ++dim) {
    if (d.one_in(2)) dims.push_back(d.one_in(2) ? dim : dim - rank);
  }
  return {x, dims, d.one_in(2)};
}

Arguments draw_var(Draft& d) {
  Arguments arguments = reduction<Elements::floating>(d);
  arguments.emplace_back(d.among({1.0, 1.0, 0.0, 0.5}));
  return arguments;
}

Arguments draw_vector_norm(Draft& d) {
  Arguments arguments = reduction<Elements::floating>(d);
  arguments.emplace_back(d.among({1.0, 2.0, 2.0, 3.0, 1.5}));
  return arguments;
}

Arguments draw_max_norm(Draft& d) {
  Arguments arguments = filled_reduction(d);
  d.emit("argmax", {d.emit("abs", {arguments[0]})});  // Its kinks are this op's.
  return arguments;
}

Value frozen_weights(Draft& d, const Shape& shape) {
  return d.leaf(shape, d.floating_type(), false, [&] { return d.between(4, 32) / 16.0; });
}

Arguments draw_huber_loss(Draft& d) {
  Arguments arguments = draw_mse_loss(d);
  arguments.emplace_back(d.among({1.0, 0.3}));
  return arguments;
}

Arguments draw_binary_cross_entropy(Draft& d) {
  Arguments arguments = draw_mse_loss(d);
  arguments[1] = d.emit("sigmoid", {arguments[1]});
  const Shape shape = d.shape(std::get<Value>(arguments[0]));
  for (int i = 0; i < 2; ++i)
    arguments.push_back(d.one_in(2) ? Argument(frozen_weights(d, d.narrowed(shape))) : None());
  return arguments;
}

Arguments draw_kl_div(Draft& d) {
  const Arguments pair = draw_mse_loss(d);
  const bool is_log = d.one_in(2);
  return {pair[0], is_log ? pair[1] : positive(d, std::get<Value>(pair[1])), d.between(0, 3), is_log};
}

Arguments draw_weighted_cross_entropy(Draft& d) {
  Arguments arguments = draw_cross_entropy(d);
  const std::int64_t classes = d.shape(std::get<Value>(arguments[0])).back();
  arguments.push_back(d.one_in(3) ? None() : Argument(frozen_weights(d, {classes})));
  arguments.emplace_back(d.among({0.0, 0.1, 0.1, 1.0}));
  return arguments;
}

Tensors call_clamp(const Call& c) {
  const auto bound = [&](int i) { return c.has(i) ? std::optional(c.operand(i)) : std::nullopt; };
  return {clamp(c[0], bound(1), bound(2))};
}

Tensors call_min_along(const Call& c) {
  const auto [values, indices] = min(c[0], c.integer(1), c.flag(2));
  return {values, indices};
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
      {"weighted_cross_entropy", draw_weighted_cross_entropy,
       HT_CALL(cross_entropy(c[0], c[1], {c.integer(2), reduction_at(c, 3), c[4], c.real(5)}))},
      {"l1_loss", draw_mse_loss, HT_CALL(l1_loss(c[0], c[1], reduction_at(c, 2))), rounds, at_tie},
      {"huber_loss", draw_huber_loss, HT_CALL(huber_loss(c[0], c[1], {reduction_at(c, 2), c.real(3)}))},
      {"binary_cross_entropy_with_logits", draw_binary_cross_entropy,
       HT_CALL(binary_cross_entropy_with_logits(c[0], c[1], {c[3], reduction_at(c, 2), c[4]}))},
      {"kl_div", draw_kl_div, HT_CALL(kl_div(c[0], c[1], {reduction_at(c, 2), c.flag(3)}))},

      {"sign", one<numbers>, unary<sign>, exact, at_zero},
      {"sin", one<any>, unary<sin>},
      {"cos", one<any>, unary<cos>},
      {"rsqrt", one_positive, unary<rsqrt>, rounds, pole_of_first},
      {"log1p", one_positive, unary<log1p>},
      {"expm1", one<any>, unary<expm1>},
      {"erf", one<any>, unary<erf>},
      {"isfinite", one<any>, unary<isfinite>, exact},
      {"clamp", draw_clamp, call_clamp},
      {"softplus", draw_softplus, HT_CALL(softplus(c[0], {c.real(1), c.real(2)}))},
      {"leaky_relu", draw_leaky_relu, HT_CALL(leaky_relu(c[0], c.real(1))), rounds, at_zero},

      {"min", one_filled, HT_CALL(min(c[0])), exact, at_repeat},
      {"min_along", filled_along, call_min_along, exact, at_repeat},
      {"argmin", one_filled, HT_CALL(argmin(c[0])), exact, at_repeat},
      {"argmin_along", filled_along, HT_CALL(argmin(c[0], c.integer(1), c.flag(2))), exact, at_repeat},
      {"var", draw_var, HT_CALL(var(c[0], c.shape(1), {c.real(3), c.flag(2)}))},
      {"logsumexp", filled_reduction, HT_CALL(logsumexp(c[0], c.shape(1), c.flag(2)))},
      {"norm", draw_vector_norm, HT_CALL(norm(c[0], c.real(3), c.shape(1), c.flag(2))), rounds,
       pole_of_first},
      {"max_norm", draw_max_norm,
       HT_CALL(norm(c[0], std::numeric_limits<double>::infinity(), c.shape(1), c.flag(2)))},
  };
}

}  // namespace halftape::programs
