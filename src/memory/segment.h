#pragma once

#include <halftape/memory.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "memory/gaps.h"

namespace halftape {

/// One allocation from a resource, handed out in pieces to work on one stream.
struct Segment {
  /// Takes over `start`.
  Segment(std::shared_ptr<MemoryResource> source, Stream queue, void* start, std::size_t bytes)
      : gaps(bytes),
        size(bytes),
        resource(std::move(source)),
        stream(std::move(queue)),
        base(static_cast<std::byte*>(start)) {}
  ~Segment() { resource->deallocate(base, size, stream); }
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  Gaps gaps;
  std::size_t size;
  std::shared_ptr<MemoryResource> resource;
  Stream stream;
  std::byte* base;
  /// Counts the segments that its pool made before it.
  std::uint64_t age = 0;
  /// Itself, or in a dry run's copy of a pool the segment that it was first copied from.
  const Segment* original = this;
};

}  // namespace halftape
