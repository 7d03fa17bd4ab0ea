#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "memory/gaps.h"

namespace halftape {

/// The layout of a budget's one segment, which fills from both ends.
///
/// Activations are a stack: backward frees them newest first. Gradients, of weights and of activations,
/// appear meanwhile and outlive them, so among them they would pin it. At the other end they grow into the
/// room that it gives up. No offset depends on the slab's size, so a dry run finds the least size that works.
class Slab {
 public:
  enum End { activations_end, gradients_end };
  static End other(End end) { return end == activations_end ? gradients_end : activations_end; }

  /// The offset from that end, unless the two ends would then need more than `size` bytes.
  std::optional<std::size_t> take(End end, std::size_t bytes, std::size_t size) {
    if (bytes > ends_[end].largest()) return std::nullopt;
    const std::size_t offset = ends_[end].take(bytes);
    if (needed() <= size) return offset;
    give_back(end, offset, bytes);
    return std::nullopt;
  }

  void give_back(End end, std::size_t offset, std::size_t bytes) { ends_[end].give_back(offset, bytes); }
  std::size_t needed() const { return ends_[0].extent() + ends_[1].extent(); }

  static constexpr std::size_t unbounded = std::size_t{1} << 62;

 private:
  std::array<Gaps, 2> ends_{Gaps(unbounded), Gaps(unbounded)};
};

}  // namespace halftape
