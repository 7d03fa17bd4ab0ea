#pragma once

#include <halftape/memory.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>

#include "memory/allocation.h"
#include "memory/claims.h"
#include "memory/ledger.h"
#include "memory/segments.h"

namespace halftape {

/// The caching allocator of one device, the same code for the CPU and CUDA. It decides where a tensor lies
/// and when to ask the resource; `Ledger` counts, `Claims` protects graphs, and `dry_pool.cpp` has its
/// copies.
///
/// A request goes to the oldest segment that can take it. Segments made later never change that choice, so
/// once a step has run from some state, repeating it takes nothing new from the resource. No choice depends
/// on an address or on how far the device has got. Under a budget the slab comes first.
class Pool {
 public:
  /// In a dry run, these give its copies.
  static const std::shared_ptr<Pool>& of(Device device);
  /// The host memory that a device's saved tensors are offloaded to.
  static const std::shared_ptr<Pool>& pinned_for(Device device);
  Pool(Device device, std::shared_ptr<MemoryResource> resource);

  /// The same layout and statistics over no memory.
  std::shared_ptr<Pool> dry_copy() const;
  bool is_dry() const { return dry_; }

  /// For use on `stream`; `bytes` is not 0.
  Allocation allocate(std::size_t bytes, MemoryCategory category, const Stream& stream);
  void deallocate(Allocation& allocation) noexcept;
  /// For a dry pool: frees its copy of an allocation that was made before it.
  void deallocate_in_copy(const Allocation& older);
  void recategorize(Allocation& allocation, MemoryCategory category);

  /// All but what a CUDA graph uses.
  void release_cache();
  void set_limit(std::optional<std::size_t> bytes);
  void set_budget(std::optional<std::size_t> bytes);
  /// For a dry pool: a budget with no limit, whose slab is as large as it has ever needed to be.
  void set_growing_budget();
  bool has_budget() const;
  bool set_caching(bool enable);
  void set_resource(std::shared_ptr<MemoryResource> resource);
  std::shared_ptr<MemoryResource> resource() const;

  MemoryStats stats() const;
  /// For a dry pool: a hash of where everything lies. When it repeats, so does all that a repeated step does.
  std::uint64_t layout() const;
  void reset_peak();

 private:
  friend class GraphMemory;
  friend class PeakWatch;

  bool place_in_slab(Allocation& allocation, const Stream& stream);
  void release_slab_if_unused();
  void note(const Allocation& allocation, int sign);
  void note_in_dry_run(const Allocation& allocation, int sign);
  Segment* find_segment(std::size_t bytes, const Stream& stream) const;
  std::unique_ptr<Segment> reserve(std::size_t needed, std::size_t wanted, const Stream& stream);
  std::unique_ptr<Segment> try_reserve(std::size_t needed, std::size_t wanted, const Stream& stream);
  void release_unused_segments(bool spare_claimed = false);
  void release(std::unique_ptr<Segment>& segment) noexcept;

  Device device_;
  mutable std::mutex mutex_;
  std::shared_ptr<MemoryResource> resource_;
  Segments segments_;
  std::unique_ptr<Segment> slab_segment_;
  Slab slab_;
  bool slab_grows_ = false;
  bool budgeted_ = false;
  std::optional<std::size_t> limit_;
  bool caching_;
  bool dry_ = false;
  /// The sum of a hash of each live allocation's place, in a dry pool.
  std::uint64_t places_ = 0;
  Ledger ledger_;
  Claims claims_;
};

}  // namespace halftape
