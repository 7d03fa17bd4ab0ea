#pragma once

#include <cstdint>

#include "core/dry.h"

namespace halftape {

/// Calls `body(i)` for each i below `count`. All calls but the first few and the last few must allocate and
/// compute alike: a dry run makes one stand for them, so that its time does not grow with `count`.
template <class Body>
void for_each_alike(std::int64_t count, const Body& body) {
  constexpr std::int64_t at_each_end = 4;
  // An even number, since a running total takes turns between two places.
  const std::int64_t skipped = dry_state != nullptr ? (count - 2 * at_each_end) / 2 * 2 : 0;
  for (std::int64_t i = 0; i < count; ++i) {
    if (i != at_each_end || skipped <= 0) {
      body(i);
      continue;
    }
    const ScopedValue repeats(dry_state->repeats, dry_state->repeats * static_cast<double>(skipped + 1));
    body(i);
    i += skipped;
  }
}

}  // namespace halftape
