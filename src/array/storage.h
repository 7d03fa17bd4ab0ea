#pragma once

#include <halftape/memory.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "core/hash.h"
#include "memory/pool.h"

namespace halftape {

/// A run of bytes on one device, shared by the arrays that view it.
class Storage {
 public:
  /// From the pool, for the current stream.
  Storage(std::size_t bytes, Device device, MemoryCategory category);
  /// The caller's memory.
  Storage(void* data, Device device, std::function<void(void*)> deleter);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  Device device() const { return device_; }
  /// 0 for the caller's memory.
  std::size_t owned_bytes() const { return allocation_.bytes; }
  MemoryCategory category() const { return allocation_.category; }
  void set_category(MemoryCategory category);

  /// The address, for work about to be queued on the current stream.
  std::byte* use() {
    if (device_.is_cuda()) record_stream(current_stream(device_));
    return data_;
  }
  void record_stream(const Stream& stream);

  /// Rises with age and, unlike an address, is never reused.
  std::uint64_t id() const { return id_; }
  static std::uint64_t next_id();

  /// Counts writes in place.
  std::uint64_t version() const { return version_; }
  /// A hash of how the contents came about: like a version, but passed on through ops. With it a replay
  /// notices that anything it depends on has changed, even a tensor that nothing saved.
  std::uint64_t lineage() const { return lineage_; }
  void extend_lineage(std::uint64_t cause);
  void mark_written(std::uint64_t cause = 0);

  /// Takes the version and lineage of a storage whose bytes it holds.
  void copy_history(const Storage& source);
  /// Trades bytes and history with a pool storage of the same size and device. Each keeps its id.
  void swap_contents(Storage& other) noexcept;

 private:
  Device device_;
  std::byte* data_ = nullptr;
  Allocation allocation_;
  std::function<void(void*)> deleter_;
  std::vector<Stream> other_streams_;
  std::uint64_t id_;
  std::uint64_t version_ = 0;
  std::uint64_t lineage_ = 0;
};

}  // namespace halftape
