#pragma once

#include <halftape/memory.h>

#include <vector>

#include "array/backing_file.h"
#include "core/gpu.h"
#include "memory/pool.h"

namespace halftape {

/// This thread's side stream for copies to the host. It is the one stream of the pinned pool, so a pinned
/// buffer can be reused as soon as it is freed.
Stream copy_stream(Device device);
/// An `OutOfMemory` from this says that it is the host's.
Allocation allocate_pinned(Pool& pool, std::size_t bytes, MemoryCategory category, const Stream& side);

/// A point in a stream's work that later work may have to wait for.
class StreamPoint {
 public:
  StreamPoint() = default;
  explicit StreamPoint(const Stream& stream);
  /// A graph's launch waits for all that its streams did before, so a capture passes over older points.
  void make_wait(const Stream& waiter) const;

 private:
  gpu::Marker marker_;
  std::uint64_t capture_ = 0;
};

/// From `begin` up to `end`.
struct ByteRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - begin; }
  bool contains(ByteRange other) const { return begin <= other.begin && other.end <= end; }
  bool meets(ByteRange other) const { return begin < other.end && other.begin < end; }
};

/// A storage's bytes while they wait in host memory or a file. It takes no room until it is first written.
class AwayBytes {
 public:
  AwayBytes(Home home, std::size_t bytes, Device device);
  ~AwayBytes();
  AwayBytes(const AwayBytes&) = delete;
  AwayBytes& operator=(const AwayBytes&) = delete;

  Home home() const { return home_; }
  std::size_t size() const { return bytes_; }
  bool is_blank() const { return is_blank_; }
  const FilePlace& file_place() const { return place_; }
  /// For `Home::file`: the bytes are those at that place.
  void point_to(FilePlace place);

  /// Takes the room that `store` needs.
  void prepare_to_store(MemoryCategory category);
  /// Each is queued on the stream, after any earlier store of those bytes.
  void load(std::byte* on_device, ByteRange range, const Stream& stream) const;
  void store(const std::byte* on_device, ByteRange range, const Stream& stream);

 private:
  struct Store {
    ByteRange range;
    StreamPoint done;
  };

  Home home_;
  std::size_t bytes_;
  Device device_;
  bool is_blank_ = true;
  /// The pinned pool where it was made, which in a dry run is that one's copy.
  std::shared_ptr<Pool> pool_;
  Allocation pinned_;
  std::vector<Store> stores_;
  FilePlace place_;
};

}  // namespace halftape
