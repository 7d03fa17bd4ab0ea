#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <utility>

namespace halftape {

/// Which offsets of a range are free.
class Gaps {
 public:
  explicit Gaps(std::size_t size) : size_(size) { add(0, size); }

  std::size_t largest() const { return largest_; }
  bool all_free() const { return largest_ == size_; }
  /// Where the last piece in use ends.
  std::size_t extent() const;

  /// Cuts `bytes`, at most `largest()`, from the start of the tightest gap.
  std::size_t take(std::size_t bytes);
  /// Merges the piece with the gaps beside it.
  void give_back(std::size_t offset, std::size_t bytes);

 private:
  using ByOffset = std::map<std::size_t, std::size_t>;

  void add(std::size_t offset, std::size_t bytes);
  void remove(ByOffset::iterator gap);
  void reshape(ByOffset::iterator gap, std::size_t offset, std::size_t bytes);

  std::size_t size_;
  std::size_t largest_ = 0;
  ByOffset by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

}  // namespace halftape
