#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <set>
#include <thread>

#include "memory/allocation.h"

namespace halftape {

/// The places in a pool that a CUDA graph's temporary tensors had, and that each launch will use again.
/// Between launches they are lent to other tensors, so a budget has room for evaluation too.
struct Claim {
  void add(const std::byte* begin, const std::byte* end) {
    auto next = ranges.upper_bound(end);
    for (; next != ranges.begin() && std::prev(next)->second >= begin; ranges.erase(std::prev(next))) {
      begin = std::min(begin, std::prev(next)->first);
      end = std::max(end, std::prev(next)->second);
    }
    ranges.emplace(begin, end);
  }

  bool overlaps(const std::byte* begin, const std::byte* end) const {
    const auto next = ranges.lower_bound(end);
    return next != ranges.begin() && std::prev(next)->second > begin;
  }

  /// From each begin to its end. None touch.
  std::map<const std::byte*, const std::byte*> ranges;
  std::set<const Segment*> segments;
  /// The thread that is capturing or launching. Meanwhile the others stay out of its segments.
  std::thread::id holder;
  bool recording = true;
  /// Whether other tensors may be placed in its segments. A budget's slab is always lent.
  bool lends = true;
  /// The serial of the last allocation before the recording ended.
  std::uint64_t last_serial = 0;
  /// Live allocations, made since, that overlap it.
  std::int64_t borrowers = 0;
  /// One of its segments has gone back to the resource.
  bool lost = false;
};

/// All the claims on one pool.
struct Claims {
  bool is_claimed(const Segment& segment) const;
  /// Another thread is capturing or launching a graph that uses the segment.
  bool is_held_elsewhere(const Segment& segment) const;
  bool is_off_limits(const Segment& segment) const;
  /// `sign` is 1 for a new allocation, and -1 for one that ends.
  void update(const Allocation& allocation, int sign);
  void lose(const Segment& segment) noexcept;

  std::list<Claim> list;
};

}  // namespace halftape
