#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <utility>

#pragma GCC visibility push(default)
namespace halftape::nn {

/// The keys and values that one attention layer has seen, so that generating a token computes only its own.
class KeyValueCache {
 public:
  /// Takes [batch, heads, length, size] of each, and returns views of all so far. It needs `NoGrad`.
  std::pair<Tensor, Tensor> append(const Tensor& key, const Tensor& value);
  /// In tokens.
  std::int64_t size() const { return size_; }
  /// Forgets all but the first `size` tokens.
  void truncate(std::int64_t size);

 private:
  Tensor keys_;
  Tensor values_;
  std::int64_t size_ = 0;
};

}  // namespace halftape::nn
#pragma GCC visibility pop
