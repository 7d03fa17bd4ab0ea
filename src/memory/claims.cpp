#include "memory/claims.h"

namespace halftape {

bool Claims::is_held_elsewhere(const Segment& segment) const {
  return std::ranges::any_of(list, [&](const Claim& claim) {
    return claim.holder != std::thread::id() && claim.holder != std::this_thread::get_id() &&
           claim.segments.contains(&segment);
  });
}

bool Claims::is_off_limits(const Segment& segment) const {
  return is_held_elsewhere(segment) || std::ranges::any_of(list, [&](const Claim& claim) {
           return !claim.lends && !claim.recording && !claim.lost && claim.segments.contains(&segment);
         });
}

bool Claims::is_claimed(const Segment& segment) const {
  return std::ranges::any_of(
      list, [&](const Claim& claim) { return !claim.lost && claim.segments.contains(&segment); });
}

void Claims::update(const Allocation& allocation, int sign) {
  const std::byte* end = allocation.data + allocation.padded_bytes;
  for (Claim& claim : list) {
    if (!claim.recording) {
      if (allocation.serial > claim.last_serial && claim.overlaps(allocation.data, end))
        claim.borrowers += sign;
    } else if (claim.holder == std::this_thread::get_id()) {
      // Also for a free: recorded work that has yet to run may read it.
      claim.segments.insert(allocation.segment);
      if (sign > 0) claim.add(allocation.data, end);
    }
  }
}

void Claims::lose(const Segment& segment) noexcept {
  for (Claim& claim : list) claim.lost |= claim.segments.erase(&segment) > 0;
}

}  // namespace halftape
