#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "memory/segment.h"

namespace halftape {

/// A pool's segments, indexed so that finding room does not take longer as a model grows.
class Segments {
 public:
  /// The granularity of cudaMalloc, and a huge page on the host.
  static constexpr std::size_t granularity = 2 * MiB;

  /// Oldest first.
  const std::vector<std::unique_ptr<Segment>>& all() const { return all_; }

  Segment& add(std::unique_ptr<Segment> segment) {
    segment->age = added_++;
    by_kind_[kind_of(*segment)][segment->age] = segment.get();
    return *all_.emplace_back(std::move(segment));
  }

  /// The oldest that has room and is `allowed`.
  template <class Allowed>
  Segment* find(std::size_t bytes, const Allowed& allowed) const {
    Segment* oldest = nullptr;
    for (const auto& [kind, segments] : by_kind_) {
      // A piece pins its whole segment, so it stays out of those that are many times its size.
      if (kind.first > granularity && kind.first / 8 > bytes) break;
      if (kind.second < rounded(bytes)) continue;
      for (const auto& [age, segment] : segments) {
        if (oldest != nullptr && age > oldest->age) break;
        if (segment->gaps.largest() >= bytes && allowed(*segment)) oldest = segment;
      }
    }
    return oldest;
  }

  /// Calls `change(segment.gaps)`.
  template <class Change>
  void change_gaps(Segment& segment, const Change& change) {
    const Kind before = kind_of(segment);
    change(segment.gaps);
    if (kind_of(segment) == before) return;
    const auto old = by_kind_.find(before);
    by_kind_[kind_of(segment)].insert(old->second.extract(segment.age));
    if (old->second.empty()) by_kind_.erase(old);
  }

  /// Takes out those that are `unused`.
  template <class Unused>
  std::vector<std::unique_ptr<Segment>> remove_if(const Unused& unused) {
    std::vector<std::unique_ptr<Segment>> removed;
    for (auto& segment : all_) {
      if (!unused(*segment)) continue;
      by_kind_[kind_of(*segment)].erase(segment->age);
      removed.push_back(std::move(segment));
    }
    std::erase(all_, nullptr);
    std::erase_if(by_kind_, [](const auto& entry) { return entry.second.empty(); });
    return removed;
  }

 private:
  /// A segment's size, and roughly that of its largest gap.
  using Kind = std::pair<std::size_t, std::size_t>;

  /// Down to its first five bits.
  static std::size_t rounded(std::size_t bytes) {
    const std::size_t unit = std::max<std::size_t>(std::bit_floor(bytes) / 16, 1);
    return bytes & ~(unit - 1);
  }
  static Kind kind_of(const Segment& segment) { return {segment.size, rounded(segment.gaps.largest())}; }

  std::vector<std::unique_ptr<Segment>> all_;
  std::map<Kind, std::map<std::uint64_t, Segment*>> by_kind_;
  std::uint64_t added_ = 0;
};

}  // namespace halftape
