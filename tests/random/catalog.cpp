#include "random/catalog.h"

#include <halftape/ops.h>

#include <algorithm>
#include <utility>

#include "random/custom_functions.h"
#include "random/drawing.h"

namespace halftape::programs {
namespace {

Arguments draw_div(Draft& d) {
  Arguments arguments = two<Elements::numbers>(d);
  if (const Value* divisor = std::get_if<Value>(&arguments[1]); divisor != nullptr && !d.one_in(3))
    arguments[1] = positive(d, *divisor);
  return arguments;
}

Arguments draw_pow(Draft& d) {
  const Value x = d.pick({Elements::numbers});
  switch (d.between(0, 3)) {
    case 0: return {x, d.among<Scalar>({0, 1, 2, 3, 2.0})};
    case 1: return {d.among({0.5, 2.0}), x};
    case 2: return {positive(d, x), d.among({-1.0, -0.5, 0.5, 1.5})};
    default: return {positive(d, x), d.partner(x, Elements::floating)};
  }
}

Arguments draw_where(Draft& d) {
  const Arguments choices = two<Elements::any>(d);
  Shape shape;
  for (const Value choice : values_read({{"where", choices}})) {
    for (int i = 1; i <= rank_of(d, choice); ++i) {
      if (i > shape.size()) shape.insert(0, 1);
      if (shape[-i] == 1) shape[-i] = d.shape(choice)[-i];
    }
  }
  return {d.shaped(d.compatible(shape), DType::boolean), choices[0], choices[1]};
}

Arguments draw_cast(Draft& d) {
  const Value x = d.pick({Elements::any});
  const bool truncates = d.is_exact(x) && d.one_in(3);
  return {x, truncates ? d.among({DType::boolean, DType::i32, DType::i64}) : d.floating_type()};
}

Arguments draw_reshape(Draft& d) {
  const Value x = d.pick({Elements::any});
  std::int64_t left = d.shape(x).numel();
  Shape shape;
  while (shape.size() < 3 && !d.one_in(4)) {
    const int size = d.between(1, 4);
    if (left % size != 0) continue;
    shape.push_back(size);
    left /= size;
  }
  const int position = d.between(0, shape.size());
  if (left != 1 || d.one_in(2)) shape.insert(position, d.one_in(3) ? -1 : left);
  return {x, shape};
}

Arguments draw_transpose(Draft& d) {
  const Value x = d.pick({Elements::any});
  return {x, some_dim(d, x), some_dim(d, x)};
}

Arguments draw_permute(Draft& d) {
  const Value x = d.pick({Elements::any});
  Dims order;
  for (int dim = 0, rank = rank_of(d, x); dim < rank; ++dim) {
    const int position = d.between(0, dim);
    order.insert(position, d.one_in(4) ? dim - rank : dim);
  }
  return {x, order};
}

Arguments draw_slice(Draft& d) {
  const Value x = d.pick({Elements::any, 1});
  return {x, some_dim(d, x), d.among({0, 0, 1, -2, -9}), d.among({2, 3, -1, 99, 99}), d.among({1, 1, 2, 3})};
}

Arguments draw_expand(Draft& d) {
  const Value x = d.pick({Elements::any, 0, 4});
  Shape shape;
  for (const std::int64_t size : d.shape(x)) shape.push_back(size == 1 ? d.size() : d.one_in(2) ? -1 : size);
  if (d.one_in(2)) shape.insert(0, d.size());
  return {x, shape};
}

Arguments draw_unsqueeze(Draft& d) {
  const Value x = d.pick({Elements::any, 0, 4});
  return {x, d.between(-rank_of(d, x) - 1, rank_of(d, x))};
}

Arguments draw_flatten(Draft& d) {
  const Value x = d.pick({Elements::any});
  const int rank = std::max(rank_of(d, x), 1);
  const int start = d.between(0, rank - 1);
  return {x, start, d.between(start, rank - 1) - rank};
}

/// The dimension comes first.
Arguments draw_cat(Draft& d) {
  const Value x = d.pick({Elements::any, 1});
  const int dim = some_dim(d, x);
  Arguments arguments{dim, x};
  for (int left = d.between(0, 2); left > 0; --left) {
    Shape shape = d.shape(x);
    if (d.one_in(2)) shape[dim] = d.size();
    arguments.emplace_back(d.shaped(shape, d.one_in(2) ? d.dtype(x) : d.floating_type()));
  }
  return arguments;
}

Arguments draw_matmul(Draft& d) {
  const Value x = d.pick({.min_rank = 1});
  const Shape shape = d.shape(x);
  const bool on_left = d.one_in(2);
  const std::int64_t depth = shape[on_left || shape.size() == 1 ? -1 : -2];
  Shape other{depth};
  if (!d.one_in(5)) {
    other.insert(on_left ? 1 : 0, d.size());
    other = followed_by(d.compatible(without_last(shape, std::min(shape.size(), 2))), other);
  }
  const Value y = factor(d, x, other);
  return on_left ? Arguments{x, y} : Arguments{y, x};
}

Arguments draw_linear(Draft& d) {
  const Value x = d.pick({.min_rank = 1});
  return linear_to(d, x, d.one_in(2) ? d.shape(x).back() : d.size());
}

Arguments draw_add_linear(Draft& d) {
  Arguments arguments = draw_linear(d);
  Shape shape = d.shape(std::get<Value>(arguments[0]));
  shape.back() = d.shape(std::get<Value>(arguments[1]))[0];
  if (d.one_in(5)) shape = d.compatible(shape);
  arguments.insert(arguments.begin(), d.shaped(shape, d.floating_type()));
  return arguments;
}

Arguments draw_embedding(Draft& d) {
  const Value table = d.pick({.min_rank = 2, .max_rank = 2, .filled = 2});
  const Value other = d.pick({Elements::numbers, 0, 3});
  const std::int64_t count = d.shape(table)[0];
  const bool suits =
      !is_floating(d.dtype(other)) && everywhere((d.wide(other) >= 0) & (d.wide(other) < count));
  return {suits ? other : indices_below(d, count, d.shape(other)), table};
}

Arguments normalizing_along(Draft& d) {
  const Value x = d.pick();
  return {x, some_dim(d, x), maybe_type(d)};
}

Arguments draw_dropout(Draft& d) {
  return {d.pick(), d.among({0.0, 0.25, 0.25, 0.5, 0.5, 1.0}), !d.one_in(10)};
}

enum class Norm { layer, rms };

/// Adds the arguments of a norm over `rows`, the FP64 values that it will see.
Arguments with_norm(Draft& d, Norm kind, Arguments arguments, const Tensor& rows) {
  const int first = d.one_in(4) ? d.between(0, rows.dim() - 1) : rows.dim() - 1;
  const Shape shape = part_of(rows.shape(), first, rows.dim());
  const DType dtype = d.dtype(std::get<Value>(arguments[0]));
  const auto parameter = [&] {
    return d.one_in(4) ? Argument() : d.shaped(shape, d.one_in(2) ? dtype : d.floating_type());
  };
  // With a tiny eps, a row with no variance is all but a pole.
  const Tensor flat = flatten(rows, first);
  const bool varies = everywhere(mean(pow(flat - mean(flat, -1, true), 2), -1) > 0.11);
  arguments.insert(arguments.end(), {shape, parameter()});
  if (kind == Norm::layer) arguments.push_back(parameter());
  arguments.insert(arguments.end(), {varies ? 1e-5 : 0.1, maybe_type(d)});
  return arguments;
}

template <Norm Kind>
Arguments draw_norm(Draft& d) {
  const Value x = d.pick({.min_rank = 1});
  return with_norm(d, Kind, {x}, d.wide(x));
}

template <Norm Kind>
Arguments draw_add_norm(Draft& d) {
  const Value x = d.pick({.min_rank = 1});
  const Shape shape = d.one_in(5) ? d.narrowed(d.shape(x)) : d.shape(x);
  const Value residual = d.shaped(shape, d.floating_type());
  return with_norm(d, Kind, {x, residual}, d.wide(x) + d.wide(residual));
}

Arguments draw_attention(Draft& d) {
  constexpr int tensor_core_head = 32;
  const bool wide = d.one_in(6);
  const Shape wide_shape{d.between(1, 2), d.size(), tensor_core_head};
  const Value query = wide ? d.fresh(wide_shape, d.floating_type()) : d.pick({.min_rank = 2, .filled = 1});
  const Shape shape = d.shape(query);
  const Shape leading = without_last(shape, 2);
  const std::int64_t keys = d.one_in(2) ? shape[-2] : d.size();
  const std::int64_t value_size = d.one_in(3) ? d.size() : shape[-1];
  const Shape key_leading = d.one_in(3) ? d.compatible(leading) : leading;
  const Value key = factor(d, query, followed_by(key_leading, {keys, shape[-1]}));
  const Value value =
      factor(d, query, followed_by(d.one_in(4) ? d.narrowed(leading) : key_leading, {keys, value_size}));

  const Shape mask_shape = d.narrowed(followed_by(leading, {shape[-2], keys}));
  Argument mask;
  if (d.one_in(3))
    mask = d.shaped(mask_shape, DType::boolean);
  else if (d.one_in(3))
    mask = d.emit("detach", {factor(d, query, mask_shape)});
  return {
      query, key, value, mask, d.among({0.0, 0.0, 0.25}), d.one_in(2), d.one_in(3) ? Argument(0.3) : None()};
}

Arguments draw_rotary_embedding(Draft& d) {
  const Shape shape{d.between(1, 2), d.size(), d.between(1, 3), 2 * d.between(1, 5)};
  const Value x = d.shaped(shape, d.floating_type());
  const Value positions = indices_below(d, 60, part_of(shape, d.between(0, 1), 2));
  const Value frequencies =
      d.leaf({shape[3] / 2}, DType::f32, false, [&] { return d.between(1, 16) / 16.0; });
  return {x, positions, frequencies, d.among({1.0, 1.25})};
}

/// Query, key, value, window, document positions and query offset.
Arguments draw_decoder_attention(Draft& d) {
  const Shape shape{d.between(1, 2), d.among({1, 2, 4}), d.size(), d.among({1, 2, 3, 32})};
  const Value query = d.shaped(shape, d.floating_type());
  const int offset = d.between(0, 3);
  const Shape cache{shape[0], d.one_in(2) ? 1 : (shape[1] + 1) / 2, shape[2] + offset, shape[3]};
  const auto positions = [&] {
    return d.leaf({shape[0], shape[2]}, DType::i32, false, [&] { return d.between(0, 4); });
  };
  return {query,
          factor(d, query, cache),
          factor(d, query, cache),
          d.one_in(2) ? Argument(d.between(1, 4)) : None(),
          d.one_in(2) ? Argument(positions()) : None(),
          offset};
}

Arguments draw_swiglu(Draft& d) {
  const Value gate = d.pick();
  return {gate, d.shaped(d.shape(gate), d.one_in(2) ? d.dtype(gate) : d.floating_type())};
}

Arguments two_alike(Draft& d) {
  const Value x = d.pick();
  return {x, d.shaped(d.shape(x), d.dtype(x))};
}

// Calls.

Tensors call_max_along(const Call& c) {
  const auto [values, indices] = max(c[0], c.integer(1), c.flag(2));
  return {values, indices};
}

Tensors call_add_layer_norm(const Call& c) {
  const auto [sum, normalized] = add_layer_norm(c[0], c[1], c.shape(2), c[3], c[4], {c.real(5), c.dtype(6)});
  return {sum, normalized};
}

Tensors call_add_rms_norm(const Call& c) {
  const auto [sum, normalized] = add_rms_norm(c[0], c[1], c.shape(2), c[3], {c.real(4), c.dtype(5)});
  return {sum, normalized};
}

Tensors call_decoder_attention(const Call& c) {
  AttentionOptions options{
      .is_causal = true, .enable_gqa = true, .document_positions = c[4], .query_offset = c.integer(5)};
  if (c.has(3)) options.window = c.integer(3);
  return {scaled_dot_product_attention(c[0], c[1], c[2], options)};
}

Tensors call_attention(const Call& c) {
  const std::optional<double> scale = c.has(6) ? std::optional(c.real(6)) : std::nullopt;
  return {scaled_dot_product_attention(c[0], c[1], c[2], {c[3], c.real(4), c.flag(5), scale})};
}

std::vector<CatalogOp> basic_ops() {
  using enum Elements;
  using enum Kink;
  return {
      {"add", two<any>, binary<add>},
      {"sub", two<numbers>, binary<sub>},
      {"mul", two<any>, binary<mul>},
      {"div", draw_div, binary<div>, rounds, pole_of_second},
      {"pow", draw_pow, binary<pow>},
      {"maximum", two<any>, binary<maximum>, exact, at_tie},
      {"minimum", two<any>, binary<minimum>, exact, at_tie},
      {"where", draw_where, HT_CALL(where(c[0], c.operand(1), c.operand(2))), exact},
      {"eq", two<any>, binary<eq>, exact, at_tie},
      {"ne", two<any>, binary<ne>, exact, at_tie},
      {"lt", two<any>, binary<lt>, exact, at_tie},
      {"le", two<any>, binary<le>, exact, at_tie},
      {"gt", two<any>, binary<gt>, exact, at_tie},
      {"ge", two<any>, binary<ge>, exact, at_tie},
      {"logical_not", one<booleans>, HT_CALL(!c[0]), exact},
      {"logical_and", two<booleans>, HT_CALL(c[0] & c[1]), exact},
      {"logical_or", two<booleans>, HT_CALL(c[0] | c[1]), exact},

      {"neg", one<numbers>, unary<neg>, exact},
      {"abs", one<numbers>, unary<abs>, exact, at_zero},
      {"relu", one<numbers>, unary<relu>, exact, at_zero},
      {"exp", one<any>, unary<exp>},
      {"log", one_positive, unary<log>, rounds, pole_of_first},
      {"sqrt", one_positive, unary<sqrt>, rounds, pole_of_first},
      {"tanh", one<any>, unary<tanh>},
      {"sigmoid", one<any>, unary<sigmoid>},
      {"silu", one<floating>, unary<silu>},
      {"gelu", one<floating>, HT_CALL(gelu(c[0]))},
      {"gelu_tanh", one<floating>, HT_CALL(gelu(c[0], GeluApproximation::tanh))},
      {"swiglu", draw_swiglu, HT_CALL(swiglu(c[0], c[1]))},

      {"cast", draw_cast, HT_CALL(c[0].to(*c.dtype(1))), exact},
      {"contiguous", one<any>, HT_CALL(c[0].contiguous()), exact},
      {"clone", one<any>, HT_CALL(c[0].clone()), exact},
      {"detach", one<any>, HT_CALL(c[0].detach()), exact},

      {"sum", reduction<any>, HT_CALL(sum(c[0], c.shape(1), c.flag(2), c.dtype(3)))},
      {"mean", reduction<floating>, HT_CALL(mean(c[0], c.shape(1), c.flag(2)))},
      {"max", one_filled, HT_CALL(max(c[0])), exact, at_repeat},
      {"max_along", filled_along, call_max_along, exact, at_repeat},
      {"argmax", one_filled, HT_CALL(argmax(c[0])), exact, at_repeat},
      {"argmax_along", filled_along, HT_CALL(argmax(c[0], c.integer(1), c.flag(2))), exact, at_repeat},

      {"reshape", draw_reshape, HT_CALL(reshape(c[0], c.shape(1))), exact},
      {"transpose", draw_transpose, HT_CALL(transpose(c[0], c.integer(1), c.integer(2))), exact},
      {"permute", draw_permute, HT_CALL(permute(c[0], c.shape(1))), exact},
      {"slice", draw_slice, HT_CALL(slice(c[0], c.integer(1), c.integer(2), c.integer(3), c.integer(4))),
       exact},
      {"expand", draw_expand, HT_CALL(expand(c[0], c.shape(1))), exact},
      {"squeeze", along, HT_CALL(squeeze(c[0], c.integer(1))), exact},
      {"unsqueeze", draw_unsqueeze, HT_CALL(unsqueeze(c[0], c.integer(1))), exact},
      {"flatten", draw_flatten, HT_CALL(flatten(c[0], c.integer(1), c.integer(2))), exact},
      {"cat", draw_cat, HT_CALL(cat({c.tensors.begin() + 1, c.tensors.end()}, c.integer(0))), exact},

      {"matmul", draw_matmul, HT_CALL(matmul(c[0], c[1])), product},
      {"linear", draw_linear, HT_CALL(linear(c[0], c[1], c[2])), product},
      {"add_linear", draw_add_linear, HT_CALL(add_linear(c[0], c[1], c[2], c[3])), product},
      {"embedding", draw_embedding, HT_CALL(embedding(c[0], c[1])), exact},
      {"softmax", normalizing_along, HT_CALL(softmax(c[0], c.integer(1), c.dtype(2)))},
      {"log_softmax", normalizing_along, HT_CALL(log_softmax(c[0], c.integer(1), c.dtype(2)))},
      {"dropout", draw_dropout, HT_CALL(dropout(c[0], c.real(1), c.flag(2)))},
      {"layer_norm", draw_norm<Norm::layer>,
       HT_CALL(layer_norm(c[0], c.shape(1), c[2], c[3], {c.real(4), c.dtype(5)}))},
      {"add_layer_norm", draw_add_norm<Norm::layer>, call_add_layer_norm},
      {"rms_norm", draw_norm<Norm::rms>, HT_CALL(rms_norm(c[0], c.shape(1), c[2], {c.real(3), c.dtype(4)}))},
      {"add_rms_norm", draw_add_norm<Norm::rms>, call_add_rms_norm},
      {"rotary_embedding", draw_rotary_embedding, HT_CALL(rotary_embedding(c[0], c[1], c[2], c.real(3)))},
      {"scaled_dot_product_attention", draw_attention, call_attention, product},
      {"decoder_attention", draw_decoder_attention, call_decoder_attention, product},

      {"custom_square", one<floating>, custom_square},
      {"custom_product", two_alike, custom_product},
      {"custom_sum", two_alike, custom_sum},
  };
}

}  // namespace

const std::vector<CatalogOp>& catalog() {
  static const std::vector<CatalogOp> ops = [] {
    std::vector<CatalogOp> all;
    for (const auto family : {basic_ops, image_ops, index_ops, maths_ops, norm_ops, shape_ops})
      std::ranges::copy(family(), std::back_inserter(all));
    return all;
  }();
  return ops;
}

const CatalogOp& op_named(std::string_view name) {
  return *std::ranges::find(catalog(), name, &CatalogOp::name);
}

}  // namespace halftape::programs
