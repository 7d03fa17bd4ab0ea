#pragma once

#include <halftape/memory.h>

#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <utility>

namespace halftape {

/// One allocation from a resource, handed out in pieces to work on one stream.
class Segment {
 public:
  /// Takes over `base`.
  Segment(std::shared_ptr<MemoryResource> resource, Stream stream, void* base, std::size_t size);
  ~Segment();
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  std::size_t size() const { return size_; }
  std::size_t largest_gap() const { return largest_gap_; }
  bool unused() const { return largest_gap_ == size_; }
  const Stream& stream() const { return stream_; }
  const MemoryResource* resource() const { return resource_.get(); }

  /// Cuts `bytes`, at most `largest_gap()`, from the tightest gap.
  std::byte* take(std::size_t bytes);
  /// Merges the piece with the gaps beside it.
  void give_back(const std::byte* piece, std::size_t bytes);

 private:
  using GapsByOffset = std::map<std::size_t, std::size_t>;

  void add_gap(std::size_t offset, std::size_t bytes);
  void remove_gap(GapsByOffset::iterator gap);

  std::size_t size_;
  std::size_t largest_gap_ = 0;
  std::shared_ptr<MemoryResource> resource_;
  Stream stream_;
  std::byte* base_;
  GapsByOffset gaps_by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> gaps_by_size_;
};

}  // namespace halftape
