#pragma once

#include <halftape/memory.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "memory/segment.h"
#include "memory/slab.h"

namespace halftape {

struct Allocation {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  std::size_t padded_bytes = 0;
  MemoryCategory category = MemoryCategory::activations;
  Segment* segment = nullptr;
  /// From the start of the segment, or from that end of the slab.
  std::size_t offset = 0;
  std::optional<Slab::End> end;
  /// Counts the pool's allocations.
  std::uint64_t serial = 0;
  /// Set when caching is off, and the segment is this allocation's alone.
  std::unique_ptr<Segment> own_segment;
};

}  // namespace halftape
