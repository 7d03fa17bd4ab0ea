#pragma once

#include <halftape/dtype.h>
#include <halftape/shape.h>

#include <cstdint>
#include <memory>

#include "array/away.h"

// `Home::shard`: each rank keeps one part of a storage, and a visit gathers the bytes that it needs from
// their owners. So all the ranks must make the same visits. `dist/shards.cpp` does the talking.

namespace halftape {

class Array;

class Sharding {
 public:
  /// A part is a whole number of blocks, and all parts are as long: the last ones are padded with zeros. So
  /// every rank allocates alike, and a parameter, its gradient and its state are cut at the same elements.
  static constexpr std::int64_t block_elements = 512;

  Sharding(int rank, int ranks) : rank_(rank), ranks_(ranks) {}
  virtual ~Sharding() = default;
  Sharding(const Sharding&) = delete;
  Sharding& operator=(const Sharding&) = delete;

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }
  /// Gathering a vector or a small matrix would cost a wait, and save next to nothing.
  bool is_worthwhile(const Shape& shape) const {
    return shape.numel() >= block_elements * ranks_ * (shape.size() >= 2 ? 2 : 64);
  }

  /// `count` zeros, cut at multiples of `block` elements.
  virtual std::unique_ptr<AwayBytes> zeros(std::int64_t count, std::int64_t block, DType dtype, Device device,
                                           MemoryCategory category) const = 0;
  /// Sums an `i64` array over the ranks, in place.
  virtual void sum(const Array& integers) const = 0;

 private:
  int rank_;
  int ranks_;
};

}  // namespace halftape
