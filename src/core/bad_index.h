#pragma once

#include <cstdint>

#include "core/check.h"

namespace halftape {

/// An index outside its table. The CPU throws it at once. A kernel cannot, so it leaves this record, which
/// makes optimisers skip their updates until the next read-back throws it.
struct BadIndex {
  enum Source : int { none, embedding, cross_entropy };

  int source = none;
  std::int64_t index = 0;
  std::int64_t limit = 0;

  [[noreturn]] void raise() const {
    if (source == embedding) fail("embedding: index ", index, " is outside the table's ", limit, " rows");
    fail("cross_entropy: target ", index, " is neither one of the ", limit, " classes nor the ignored label");
  }
};

}  // namespace halftape
