#pragma once

#include <halftape/shape.h>

#include <cstdint>
#include <string_view>

namespace halftape {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t multiple) {
  return ceil_div(a, multiple) * multiple;
}

/// Turns a dimension that may count from the end into one in [0, rank).
int wrap_dim(std::string_view op, std::int64_t dim, int rank);

/// The sizes in [begin, end).
inline Shape sub_shape(const Shape& shape, int begin, int end) {
  return {shape.begin() + begin, shape.begin() + end};
}

Shape concat_shapes(Shape front, const Shape& back);
Strides row_major_strides(const Shape& shape);
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

}  // namespace halftape
