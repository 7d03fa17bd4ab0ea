#pragma once

#include <halftape/memory.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "array/away.h"
#include "array/sharding.h"
#include "core/hash.h"
#include "memory/pool.h"

namespace halftape {

/// Something that the tape can hold instead of a storage's contents.
struct StandIn {
  virtual ~StandIn() = default;
  /// The storage has been written since.
  bool stale = false;
};

/// While it lives, this thread's new arrays of one category on one device start away, unless they are tiny.
class HT_EXPORT BornAway {
 public:
  /// `Home::shard` needs the sharding, which must outlive this.
  BornAway(Home home, MemoryCategory category, Device device, const Sharding* sharding = nullptr);
  ~BornAway();
  BornAway(const BornAway&) = delete;
  BornAway& operator=(const BornAway&) = delete;

  static constexpr std::size_t least_bytes = KiB;
  /// Null unless an array of that kind is to start away.
  static const BornAway* scope_for(MemoryCategory category, Device device);
  /// Null if an array of that size should stay on the device after all.
  std::unique_ptr<AwayBytes> bytes_for(const Shape& shape, DType dtype) const;
  const Sharding* sharding() const { return sharding_; }

 private:
  Home home_;
  MemoryCategory category_;
  Device device_;
  const Sharding* sharding_;
  const BornAway* outer_;
};

/// A run of bytes on one device, shared by the arrays that view it.
///
/// Once the op that made a storage has saved or returned it, its bytes change in two ways only:
/// - A write that the user asked for calls `mark_written`. Whatever saved the old bytes never reads the new.
/// - A reuse by the only holder calls `recycle`, which counts as freeing the storage and allocating another.
/// So a restorer only reads, and trusts a weak pointer only together with the version that it saw.
class Storage {
 public:
  /// From the pool, for the current stream, unless its bytes are `away`.
  Storage(std::size_t bytes, Device device, MemoryCategory category,
          std::unique_ptr<AwayBytes> away = nullptr);
  /// The caller's memory.
  Storage(void* data, Device device, std::function<void(void*)> deleter);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  Device device() const { return device_; }
  bool is_in(const Pool& pool) const { return pool_.get() == &pool; }
  /// For a change that cannot be undone. Throws if the storage is older than a dry run that is under way.
  void require_own_pool(std::string_view op, std::string_view advice) const;
  /// Made in a dry run, so that it has no bytes.
  bool is_phantom() const { return pool_ && pool_->is_dry(); }
  /// On the device, so 0 for the caller's memory and while it is away.
  std::size_t owned_bytes() const { return allocation_.bytes; }
  /// The same, wherever they are.
  std::size_t size() const { return away_ ? away_->size() : allocation_.bytes; }
  MemoryCategory category() const { return allocation_.category; }
  void set_category(MemoryCategory category);

  /// Whether its bytes wait in another home. It then has no address: see `Visits`.
  bool is_away() const { return away_ != nullptr; }
  AwayBytes& away() const { return *away_; }
  Home home() const { return away_ ? away_->home() : Home::device; }
  /// Someone outside has its address, so it stays on the device.
  bool is_fixed() const { return is_fixed_ || !pool_; }
  void fix() { is_fixed_ = true; }
  /// Trades places with a storage of the same size and device. Each keeps its id and history.
  void swap_places(Storage& other) noexcept;
  /// If it is older than the dry run under way, that counts its memory as free.
  void release_in_dry_run() const;

  /// The address, for work about to be queued on the current stream.
  std::byte* use() {
    if (device_.is_cuda()) record_stream(current_stream(device_));
    return data_;
  }
  void record_stream(const Stream& stream);

  /// A newer storage has a larger id. Unlike an address, an id is never reused.
  std::uint64_t id() const { return id_; }
  static std::uint64_t next_id();

  /// Counts writes in place.
  std::uint64_t version() const { return version_; }
  /// A hash of how the contents came about. An op hashes its inputs' lineages and its settings into its
  /// result's. So a replay notices a change anywhere upstream, even in a tensor that nothing saved.
  std::uint64_t lineage() const { return lineage_; }
  void extend_lineage(std::uint64_t cause);
  void mark_written(std::uint64_t cause = 0);
  /// Ends the present contents. Their stand-ins stay good, but no longer stand for this storage.
  void recycle();

  struct History {
    std::uint64_t version;
    std::uint64_t lineage;
  };
  /// For a copy of the bytes to take over.
  History history() const { return {version_, lineage_}; }
  void set_history(History history);

  /// A write or a reuse takes both away.
  const std::shared_ptr<StandIn>& recipe() const { return recipe_; }
  void set_recipe(std::shared_ptr<StandIn> recipe) { recipe_ = std::move(recipe); }
  const std::weak_ptr<StandIn>& host_copy() const { return host_copy_; }
  void set_host_copy(std::weak_ptr<StandIn> copy) { host_copy_ = std::move(copy); }

  /// Trades bytes and history with a pool storage of the same size and device. Each keeps its id.
  void swap_contents(Storage& other) noexcept;

 private:
  Device device_;
  /// Null for the caller's memory.
  std::shared_ptr<Pool> pool_;
  std::byte* data_ = nullptr;
  Allocation allocation_;
  std::unique_ptr<AwayBytes> away_;
  std::atomic<bool> is_fixed_ = false;
  std::function<void(void*)> deleter_;
  std::vector<Stream> other_streams_;
  std::uint64_t id_;
  std::uint64_t version_ = 0;
  std::uint64_t lineage_ = 0;
  std::shared_ptr<StandIn> recipe_;
  std::weak_ptr<StandIn> host_copy_;
};

}  // namespace halftape
