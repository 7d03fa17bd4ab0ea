#include "memory/segment.h"

#include <iterator>

namespace halftape {

Segment::Segment(std::shared_ptr<MemoryResource> resource, Stream stream, void* base, std::size_t size)
    : size_(size),
      resource_(std::move(resource)),
      stream_(std::move(stream)),
      base_(static_cast<std::byte*>(base)) {
  add_gap(0, size);
}

Segment::~Segment() { resource_->deallocate(base_, size_, stream_); }

std::byte* Segment::take(std::size_t bytes) {
  const auto [gap_bytes, offset] = *gaps_by_size_.lower_bound({bytes, 0});
  remove_gap(gaps_by_offset_.find(offset));
  if (gap_bytes > bytes) add_gap(offset + bytes, gap_bytes - bytes);
  return base_ + offset;
}

void Segment::give_back(const std::byte* piece, std::size_t bytes) {
  auto offset = static_cast<std::size_t>(piece - base_);
  if (const auto after = gaps_by_offset_.find(offset + bytes); after != gaps_by_offset_.end()) {
    bytes += after->second;
    remove_gap(after);
  }
  if (const auto next = gaps_by_offset_.lower_bound(offset); next != gaps_by_offset_.begin()) {
    if (const auto before = std::prev(next); before->first + before->second == offset) {
      offset = before->first;
      bytes += before->second;
      remove_gap(before);
    }
  }
  add_gap(offset, bytes);
}

void Segment::add_gap(std::size_t offset, std::size_t bytes) {
  gaps_by_offset_.emplace(offset, bytes);
  gaps_by_size_.emplace(bytes, offset);
  largest_gap_ = gaps_by_size_.rbegin()->first;
}

void Segment::remove_gap(GapsByOffset::iterator gap) {
  gaps_by_size_.erase({gap->second, gap->first});
  gaps_by_offset_.erase(gap);
  largest_gap_ = gaps_by_size_.empty() ? 0 : gaps_by_size_.rbegin()->first;
}

}  // namespace halftape
