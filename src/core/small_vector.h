#pragma once

#include <array>
#include <cstddef>
#include <iterator>
#include <utility>
#include <vector>

namespace halftape {

/// A list that takes nothing from the heap for its first `Inline` elements. It grows, or is cleared.
template <class T, std::size_t Inline>
class SmallVector {
 public:
  std::size_t size() const { return size_; }
  T* begin() { return size_ <= Inline ? few_.data() : many_.data(); }
  const T* begin() const { return size_ <= Inline ? few_.data() : many_.data(); }
  T* end() { return begin() + size_; }
  const T* end() const { return begin() + size_; }
  T& operator[](std::size_t i) { return begin()[i]; }
  const T& operator[](std::size_t i) const { return begin()[i]; }

  void grow_to(std::size_t size) {
    if (size > Inline) {
      if (size_ <= Inline) many_.assign(std::move_iterator(few_.begin()), std::move_iterator(few_.end()));
      many_.resize(size);
    }
    size_ = size;
  }

  void push_back(T value) {
    grow_to(size_ + 1);
    (*this)[size_ - 1] = std::move(value);
  }

  void clear() { *this = {}; }

 private:
  std::array<T, Inline> few_;
  std::vector<T> many_;
  std::size_t size_ = 0;
};

}  // namespace halftape
