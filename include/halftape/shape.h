#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

inline constexpr int max_rank = 8;

/// Up to `max_rank` integers held inline: sizes, strides or dimension numbers.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<std::int64_t> values);
  Shape(const std::vector<std::int64_t>& values);
  Shape(const std::int64_t* first, const std::int64_t* last);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  /// A negative index counts from the end.
  std::int64_t& operator[](int i) { return values_[position(i)]; }
  std::int64_t operator[](int i) const { return values_[position(i)]; }
  std::int64_t& back() { return (*this)[-1]; }
  std::int64_t back() const { return (*this)[-1]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

  void push_back(std::int64_t value) { insert(size_, value); }
  void insert(int position, std::int64_t value);
  void erase(int position);

  /// The product of the sizes. A negative size, or a product past 2^63, is an error.
  std::int64_t numel() const;

  bool operator==(const Shape& other) const;

 private:
  int position(int i) const {
    if (i < -size_ || i >= size_) refuse_index(i);
    return i < 0 ? i + size_ : i;
  }
  [[noreturn]] void refuse_index(int i) const;

  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

using Strides = Shape;
using Dims = Shape;

std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace halftape
#pragma GCC visibility pop
