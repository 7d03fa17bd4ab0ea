#pragma once

#include <halftape/device.h>
#include <halftape/error.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace halftape {

inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;
inline constexpr std::size_t GiB = 1024 * MiB;

/// Such as "1.5 GiB".
std::string format_bytes(std::size_t bytes);
/// Reads sizes such as `2GiB`, `2.5 GB` or `800m`, in any letter case. `kB` to `TB` are powers of 1000;
/// `KiB`, `Ki` and a bare `k` are powers of 1024.
std::size_t parse_bytes(std::string_view text);

struct MemoryCapacity {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
};

/// Where a device's pool gets its memory. A host program can supply its own. The pool is locked while it
/// calls one, so a resource must not use that device's tensors or the functions below.
class MemoryResource {
 public:
  static constexpr std::size_t alignment = 256;

  virtual ~MemoryResource() = default;
  /// Memory aligned to `alignment` and usable in the order of `stream`.
  /// When there is none, return null or throw `std::bad_alloc`.
  virtual void* allocate(std::size_t bytes, const Stream& stream) = 0;
  /// Work already queued on `stream` may still use the memory.
  virtual void deallocate(void* pointer, std::size_t bytes, const Stream& stream) noexcept = 0;
  /// By default `cudaMemGetInfo`, or on the CPU the host's memory within its cgroup's limit.
  virtual MemoryCapacity capacity(Device device) const;
};

std::shared_ptr<MemoryResource> memory_resource(Device device);
/// Null restores the default. Tensors that are alive still go back to the resource they came from.
void set_memory_resource(Device device, std::shared_ptr<MemoryResource> resource);

/// `weights` includes buffers and autocast's half copies; `activations` is every tensor not named otherwise.
enum class MemoryCategory : std::uint8_t { weights, gradients, optimizer, activations, workspace };

inline constexpr std::array memory_categories{MemoryCategory::weights, MemoryCategory::gradients,
                                              MemoryCategory::optimizer, MemoryCategory::activations,
                                              MemoryCategory::workspace};

std::string_view to_string(MemoryCategory category);

/// Where an array waits between its uses: on its device, in pinned host memory, in a file, or in shards over
/// the ranks. The file is the safetensors file that the array is loaded from, or else a temporary one.
enum class Home : std::uint8_t { device, host, file, shard };

class MemoryBreakdown {
 public:
  std::size_t& operator[](MemoryCategory category) { return bytes_[static_cast<std::size_t>(category)]; }
  std::size_t operator[](MemoryCategory category) const { return bytes_[static_cast<std::size_t>(category)]; }

 private:
  std::array<std::size_t, memory_categories.size()> bytes_{};
};

/// Such as "weights 3.2 MiB, gradients 0 B, ...".
std::string to_string(const MemoryBreakdown& breakdown);

/// Live bytes are those in tensors and workspaces; reserved bytes are those taken from the resource.
struct MemoryStats {
  std::size_t live_bytes = 0;
  std::size_t reserved_bytes = 0;
  std::size_t peak_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
  MemoryBreakdown live = {};
  MemoryBreakdown at_peak = {};  ///< Adds up to `peak_bytes`.
  std::uint64_t allocations = 0;
  std::uint64_t resource_allocations = 0;

  std::size_t cached_bytes() const { return reserved_bytes - live_bytes; }
};

MemoryStats memory_stats(Device device = default_device());
void reset_peak_memory(Device device = default_device());
/// Returns to the resource every cached segment that holds no tensor.
void empty_cache(Device device = default_device());
/// Caps the reserved bytes; `std::nullopt` lifts the cap.
void set_memory_limit(Device device, std::optional<std::size_t> bytes);
/// Caps the reserved bytes too, and takes all that the cap leaves at once, as a slab in which this stream's
/// tensors are packed. A slab that still holds a tensor stays as it is. `std::nullopt` ends the budget.
void set_memory_budget(Device device, std::optional<std::size_t> bytes);
/// With caching off each tensor gets its own exact allocation, so memory checkers see its bounds.
/// It starts off when `HALFTAPE_NO_POOL=1`. Returns the earlier setting.
bool set_memory_caching(Device device, bool enable);

class OutOfMemory : public Error {
 public:
  struct Details {
    Device device;
    std::string scope;  ///< The open `MemoryMonitor`s' names, outermost first, joined by "/".
    std::size_t requested_bytes = 0;
    std::size_t live_bytes = 0;
    std::size_t cached_bytes = 0;
    std::size_t free_bytes = 0;
    std::optional<std::size_t> limit_bytes;
    MemoryBreakdown live;
    /// What ran out is the pinned host memory that `device` offloads to, and the figures are of that.
    bool pinned = false;
  };

  explicit OutOfMemory(Details details);
  const Details& details() const { return details_; }

 private:
  Details details_;
};

}  // namespace halftape
#pragma GCC visibility pop
