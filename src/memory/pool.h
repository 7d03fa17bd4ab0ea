#pragma once

#include <halftape/memory.h>

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "memory/claim.h"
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
  const void* module = nullptr;
  /// Counts the pool's allocations.
  std::uint64_t serial = 0;
  /// Set when caching is off, and the segment is this allocation's alone.
  std::unique_ptr<Segment> own_segment;
};

struct Peak {
  std::size_t bytes = 0;
  MemoryBreakdown breakdown;
};

/// The caching allocator of one device, the same code for the CPU and CUDA.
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

  /// The same layout and statistics over no memory. If `observed`, it reports to the dry run's observer.
  std::shared_ptr<Pool> dry_copy(bool observed) const;
  bool is_dry() const { return dry_; }

  /// For use on `stream`; `bytes` is not 0.
  Allocation allocate(std::size_t bytes, MemoryCategory category, const Stream& stream);
  void deallocate(Allocation& allocation) noexcept;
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

  /// Follows the peak of live bytes for as long as it lives, apart from any other watch.
  class PeakWatch {
   public:
    explicit PeakWatch(Pool& pool);
    ~PeakWatch();
    PeakWatch(const PeakWatch&) = delete;
    PeakWatch& operator=(const PeakWatch&) = delete;
    Peak peak() const;

   private:
    Pool& pool_;
    std::list<Peak>::iterator entry_;
  };

  /// A CUDA graph's `Claim`. It records where this thread allocates until `end_recording`.
  class GraphMemory {
   public:
    GraphMemory(Pool& pool, bool lends);
    ~GraphMemory();
    GraphMemory(const GraphMemory&) = delete;
    GraphMemory& operator=(const GraphMemory&) = delete;

    void end_recording();
    /// Takes those places for one launch, if they are free, and counts its peak.
    bool try_lock();
    void unlock();

   private:
    Pool& pool_;
    std::list<Claim>::iterator claim_;
    std::optional<PeakWatch> watch_;
    Peak before_;
    Peak peak_;
  };

 private:
  bool place_in_slab(Allocation& allocation, const Stream& stream);
  void release_slab_if_unused();
  void note(const Allocation& allocation, std::int64_t sign);
  Segment* find_segment(std::size_t bytes, const Stream& stream) const;
  std::unique_ptr<Segment> reserve(std::size_t needed, std::size_t wanted, const Stream& stream);
  std::unique_ptr<Segment> try_reserve(std::size_t needed, std::size_t wanted, const Stream& stream);
  void release_unused_segments(bool spare_claimed = false);
  void release(std::unique_ptr<Segment>& segment) noexcept;
  bool is_claimed(const Segment& segment) const;
  bool is_held_elsewhere(const Segment& segment) const;
  bool is_off_limits(const Segment& segment) const;
  void update_claims(const Allocation& allocation, int sign);
  void count_peak(const Peak& reached);
  void count_reserved(std::size_t bytes);
  void count_allocation(Allocation& allocation);

  Device device_;
  mutable std::mutex mutex_;
  std::shared_ptr<MemoryResource> resource_;
  std::vector<std::unique_ptr<Segment>> segments_;  // Oldest first.
  std::unique_ptr<Segment> slab_segment_;
  Slab slab_;
  bool slab_grows_ = false;
  bool budgeted_ = false;
  std::optional<std::size_t> limit_;
  bool caching_;
  bool dry_ = false;
  bool observed_ = false;
  /// The sum of a hash of each live allocation's place, in a dry pool.
  std::uint64_t places_ = 0;
  MemoryStats stats_;
  std::list<Peak> watched_peaks_;
  std::list<Claim> claims_;
};

}  // namespace halftape
