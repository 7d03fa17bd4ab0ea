#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "array/away.h"
#include "core/export.h"

// A storage that is away has no address. When a kernel needs some of its bytes, they visit the device.
//
// Visits take turns in a ring of device memory. The host runs ahead of the device, and a fetch waits only for
// the kernel that last used its part of the ring. So copies run ahead of compute, as far as the ring allows,
// and nothing has to foresee the order of the uses.

namespace halftape {

class Storage;

enum class Access { read, change, overwrite };

/// The visits that start while this is the innermost one end with it, and what they changed goes back home.
class Visits {
 public:
  Visits() : first_(open_visits), outer_first_(std::exchange(innermost_first, first_)) {}
  Visits(Visits&& other) noexcept
      : first_(std::exchange(other.first_, none)), outer_first_(other.outer_first_) {}
  Visits& operator=(Visits&&) = delete;
  /// Only a store to a file can throw, and none is made while an exception passes.
  ~Visits() noexcept(false) {  // NOLINT(bugprone-exception-escape)
    if (first_ == none) return;
    innermost_first = outer_first_;
    if (open_visits > first_) end_from(first_);
  }

  static bool any() { return innermost_first != none; }
  /// The address of the range's first byte, aligned as it would be on the device.
  static std::byte* start(const std::shared_ptr<Storage>& storage, ByteRange range, Access access);

 private:
  static constexpr std::size_t none = SIZE_MAX;
  static void end_from(std::size_t first);

  static inline thread_local std::size_t open_visits = 0;
  static inline thread_local std::size_t innermost_first = none;
  std::size_t first_;
  std::size_t outer_first_;
};

/// While it lives, visits of up to so many bytes in one scope take no new memory, and so cannot fail for it.
class VisitRoom {
 public:
  VisitRoom(Device device, std::size_t bytes);
  ~VisitRoom();
  VisitRoom(const VisitRoom&) = delete;
  VisitRoom& operator=(const VisitRoom&) = delete;

 private:
  std::shared_ptr<Storage> outer_;
};

/// About how much of a large array should visit at once, where the work can be cut.
inline std::int64_t visit_piece_bytes(Device device) {
  return (device.is_cuda() ? 16 : 2) * static_cast<std::int64_t>(MiB);
}

/// Gives this thread a ring of that size.
void set_visit_ring(Device device, std::size_t bytes);
std::size_t visit_ring_bytes(Device device);
/// The most that has visited for one scope on this thread, since the last call.
HT_EXPORT std::size_t take_largest_visit();

}  // namespace halftape
