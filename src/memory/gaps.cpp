#include "memory/gaps.h"

#include <iterator>

namespace halftape {

std::size_t Gaps::extent() const {
  if (by_offset_.empty()) return size_;
  const auto [offset, bytes] = *by_offset_.rbegin();
  return offset + bytes == size_ ? offset : size_;
}

std::size_t Gaps::take(std::size_t bytes) {
  const auto [gap_bytes, offset] = *by_size_.lower_bound({bytes, 0});
  const auto gap = by_offset_.find(offset);
  gap_bytes > bytes ? reshape(gap, offset + bytes, gap_bytes - bytes) : remove(gap);
  return offset;
}

void Gaps::give_back(std::size_t offset, std::size_t bytes) {
  const auto after = by_offset_.lower_bound(offset);
  const auto before = after != by_offset_.begin() ? std::prev(after) : by_offset_.end();
  const bool joins_after = after != by_offset_.end() && after->first == offset + bytes;
  const bool joins_before = before != by_offset_.end() && before->first + before->second == offset;
  if (joins_after) bytes += after->second;
  if (!joins_before) return joins_after ? reshape(after, offset, bytes) : add(offset, bytes);
  if (joins_after) remove(after);
  reshape(before, before->first, before->second + bytes);
}

/// Like `remove` and `add`, but with no call to the heap.
void Gaps::reshape(ByOffset::iterator gap, std::size_t offset, std::size_t bytes) {
  auto sized = by_size_.extract({gap->second, gap->first});
  sized.value() = {bytes, offset};
  by_size_.insert(std::move(sized));
  largest_ = by_size_.rbegin()->first;

  const auto next = std::next(gap);
  auto placed = by_offset_.extract(gap);
  placed.key() = offset;
  placed.mapped() = bytes;
  by_offset_.insert(next, std::move(placed));
}

void Gaps::add(std::size_t offset, std::size_t bytes) {
  by_offset_.emplace(offset, bytes);
  by_size_.emplace(bytes, offset);
  largest_ = by_size_.rbegin()->first;
}

void Gaps::remove(ByOffset::iterator gap) {
  by_size_.erase({gap->second, gap->first});
  by_offset_.erase(gap);
  largest_ = by_size_.empty() ? 0 : by_size_.rbegin()->first;
}

}  // namespace halftape
