#pragma once

#include <halftape/memory.h>

#include <vector>

#include "array/backing_file.h"
#include "core/gpu.h"
#include "memory/pool.h"

namespace halftape {

class Storage;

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

/// A storage's bytes while they wait away from the device.
class AwayBytes {
 public:
  /// For `Home::host` or `Home::file`. They take no room until they are first written.
  static std::unique_ptr<AwayBytes> at(Home home, std::size_t bytes, Device device);

  AwayBytes(Home home, std::size_t bytes) : home_(home), bytes_(bytes) {}
  virtual ~AwayBytes() = default;
  AwayBytes(const AwayBytes&) = delete;
  AwayBytes& operator=(const AwayBytes&) = delete;

  Home home() const { return home_; }
  std::size_t size() const { return bytes_; }
  /// Whether nothing has been stored yet.
  virtual bool is_blank() const = 0;

  /// Takes the room that `store` needs.
  virtual void prepare_to_store(MemoryCategory) {}
  /// Each is queued on the stream, after any earlier store of those bytes. `on_device` lies in whole words.
  virtual void load(std::byte* on_device, ByteRange range, const Stream& stream) const = 0;
  virtual void store(std::byte* on_device, ByteRange range, const Stream& stream) = 0;

  /// For `Home::file`: the bytes are those at that place.
  virtual void point_to(const FilePlace&) {}
  /// For `Home::shard`: this rank's part, ready for work on the current stream.
  virtual std::shared_ptr<Storage> own_part() const { return nullptr; }

 private:
  Home home_;
  std::size_t bytes_;
};

}  // namespace halftape
