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
  remove(by_offset_.find(offset));
  if (gap_bytes > bytes) add(offset + bytes, gap_bytes - bytes);
  return offset;
}

void Gaps::give_back(std::size_t offset, std::size_t bytes) {
  if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
    bytes += after->second;
    remove(after);
  }
  if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
    if (const auto before = std::prev(next); before->first + before->second == offset) {
      offset = before->first;
      bytes += before->second;
      remove(before);
    }
  }
  add(offset, bytes);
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
