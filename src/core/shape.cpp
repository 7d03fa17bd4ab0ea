#include "core/shape.h"

#include <algorithm>
#include <ostream>

#include "core/check.h"

namespace halftape {

Shape::Shape(std::initializer_list<std::int64_t> values) : Shape(values.begin(), values.end()) {}

Shape::Shape(const std::vector<std::int64_t>& values) : Shape(values.data(), values.data() + values.size()) {}

Shape::Shape(const std::int64_t* first, const std::int64_t* last) : size_(static_cast<int>(last - first)) {
  check(last - first <= max_rank, "shape: at most ", max_rank, " dimensions are supported, got ",
        last - first);
  std::copy(first, last, values_.begin());
}

void Shape::insert(int position, std::int64_t value) {
  if (position < 0 || position > size_) refuse_index(position);
  check(size_ < max_rank, "shape: at most ", max_rank, " dimensions are supported, and ", *this,
        " has them all");
  for (int i = size_++; i > position; --i) values_[i] = values_[i - 1];
  values_[position] = value;
}

void Shape::erase(int position) {
  if (position < 0 || position >= size_) refuse_index(position);
  for (int i = position + 1; i < size_; ++i) values_[i - 1] = values_[i];
  --size_;
}

void Shape::refuse_index(int i) const { fail("shape: index ", i, " is out of range for ", *this); }

std::int64_t Shape::numel() const {
  // Zeros are set aside so that the strides of an empty shape cannot overflow either.
  std::int64_t product = 1;
  bool has_zero = false;
  for (const std::int64_t size : *this) {
    check(size >= 0, "shape: ", *this, " has a negative size");
    has_zero |= size == 0;
    check(!__builtin_mul_overflow(product, std::max<std::int64_t>(size, 1), &product), "shape: ", *this,
          " has more elements than fit in 64 bits");
  }
  return has_zero ? 0 : product;
}

bool Shape::operator==(const Shape& other) const {
  return std::equal(begin(), end(), other.begin(), other.end());
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (int i = 0; i < shape.size(); ++i) out << (i > 0 ? ", " : "") << shape[i];
  return out << ']';
}

int wrap_dim(std::string_view op, std::int64_t dim, int rank) {
  check(dim >= -rank && dim < rank, op, ": dimension ", dim, " is out of range for ", rank, " dimensions");
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

Shape concat_shapes(Shape front, const Shape& back) {
  for (const std::int64_t size : back) front.push_back(size);
  return front;
}

Strides row_major_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    strides[i] = stride;
    stride *= std::max<std::int64_t>(shape[i], 1);
  }
  return strides;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (int i = 0; i < shorter.size(); ++i) {
    std::int64_t& size = result[result.size() - shorter.size() + i];
    check(size == shorter[i] || size == 1 || shorter[i] == 1, op, ": shapes ", a, " and ", b,
          " do not broadcast");
    if (size == 1) size = shorter[i];
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](std::int64_t source, std::int64_t target) { return source == target || source == 1; });
}

}  // namespace halftape
