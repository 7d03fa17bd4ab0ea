#pragma once

#include <halftape/ops.h>

#include <algorithm>

#include "random/catalog.h"
#include "random/draft.h"

// What the families of the catalog share: ways to draw arguments, and to call an op with them.

namespace halftape::programs {

inline constexpr Arithmetic rounds = Arithmetic::rounds;
inline constexpr Arithmetic product = Arithmetic::multiplies_matrices;
inline constexpr Arithmetic exact = Arithmetic::none;

#define HT_CALL(...) [](const Call& c) { return Tensors{__VA_ARGS__}; }

inline int rank_of(const Draft& d, Value x) { return d.shape(x).size(); }

/// Counted from either end. As in PyTorch, a tensor with no dimensions takes 0 and -1.
inline int some_dim(Draft& d, Value x) {
  const int rank = std::max(rank_of(d, x), 1);
  return d.between(-rank, rank - 1);
}

inline Shape part_of(const Shape& shape, int begin, int end) {
  return {shape.begin() + begin, shape.begin() + end};
}
inline Shape without_last(const Shape& shape, int count) { return part_of(shape, 0, shape.size() - count); }

inline Shape followed_by(Shape shape, const Shape& more) {
  for (const std::int64_t size : more) shape.push_back(size);
  return shape;
}

inline Argument maybe_type(Draft& d) { return d.one_in(4) ? Argument(d.floating_type()) : None(); }

inline bool everywhere(const Tensor& condition) { return sum(!condition).item<std::int64_t>() == 0; }

inline Value positive(Draft& d, Value x) {
  return everywhere(d.wide(x) > 0.11) ? x : d.emit("add", {d.emit("mul", {x, x}), 0.75});
}

/// An operand for a product with `x`. Only autocast lets their types differ.
inline Value factor(Draft& d, Value x, const Shape& shape) {
  const DType other = d.floating_type();
  const bool mixes = autocast_dtype(Device::cpu()) && d.dtype(x) != DType::f64 && other != DType::f64;
  return d.shaped(shape, mixes ? other : d.dtype(x));
}

inline Argument maybe_bias(Draft& d, Value x, std::int64_t size) {
  return d.one_in(3) ? Argument() : factor(d, x, {size});
}

inline Value indices_below(Draft& d, std::int64_t count, const Shape& shape) {
  const DType dtype = d.among({DType::i64, DType::i64, DType::i32, DType::u8});
  return d.leaf(shape, dtype, false, [&] { return d.between(0, std::min<std::int64_t>(count, 60) - 1); });
}

template <Elements Kind>
Arguments one(Draft& d) {
  return {d.pick({Kind})};
}

inline Arguments one_positive(Draft& d) { return {positive(d, d.pick({Elements::numbers}))}; }

template <Elements Kind>
Arguments two(Draft& d) {
  const Value x = d.pick({Kind});
  const bool is_number = Kind != Elements::booleans && d.one_in(4);
  const Argument other =
      is_number ? d.among<Scalar>({-1.5, 0.0, 0.3, 0.5, 2.0, -1, 0, 1, 3}) : Argument(d.partner(x, Kind));
  return d.one_in(2) ? Arguments{x, other} : Arguments{other, x};
}

template <Elements Kind>
Arguments reduction(Draft& d) {
  const Value x = d.pick({Kind});
  Dims dims;
  for (int dim = 0, rank = rank_of(d, x); dim < rank; ++dim) {
    if (d.one_in(2)) continue;
    const int position = d.between(0, dims.size());
    dims.insert(position, d.one_in(2) ? dim : dim - rank);
  }
  if (Kind == Elements::floating) return {x, dims, d.one_in(2)};
  return {x, dims, d.one_in(2), maybe_type(d)};
}

inline Arguments one_filled(Draft& d) {
  return {d.pick({.elements = Elements::numbers, .filled = max_rank})};
}

inline Arguments filled_along(Draft& d) {
  const Value x = std::get<Value>(one_filled(d)[0]);
  return {x, some_dim(d, x), d.one_in(2)};
}

inline Arguments along(Draft& d) {
  const Value x = d.pick({Elements::any});
  return {x, some_dim(d, x)};
}

template <Tensor (*Op)(const Tensor&)>
Tensors unary(const Call& c) {
  return {Op(c[0])};
}

template <Tensor (*Op)(const TensorOrScalar&, const TensorOrScalar&)>
Tensors binary(const Call& c) {
  return {Op(c.operand(0), c.operand(1))};
}

inline Reduction reduction_at(const Call& c, int i) { return static_cast<Reduction>(c.integer(i)); }

inline Arguments linear_to(Draft& d, Value x, std::int64_t width) {
  return {x, factor(d, x, {width, d.shape(x).back()}), maybe_bias(d, x, width)};
}

std::vector<CatalogOp> image_ops();
std::vector<CatalogOp> norm_ops();
std::vector<CatalogOp> index_ops();
std::vector<CatalogOp> maths_ops();
std::vector<CatalogOp> shape_ops();

}  // namespace halftape::programs
