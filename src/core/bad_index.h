#pragma once

#include <cstdint>

#include "core/check.h"

namespace halftape {

/// An index outside its table. The CPU throws it at once. A kernel cannot, so it leaves this record, which
/// makes optimisers skip their updates until the next read-back throws it.
struct BadIndex {
  enum Source : int { none, embedding, cross_entropy, gather, index_select, scatter_add, one_hot };

  int source = none;
  std::int64_t index = 0;
  std::int64_t limit = 0;

  [[noreturn]] void raise() const {
    if (source == embedding) fail("embedding: index ", index, " is outside the table's ", limit, " rows");
    if (source == one_hot) fail("one_hot: index ", index, " is not one of the ", limit, " classes");
    if (source == cross_entropy)
      fail("cross_entropy: target ", index, " is neither one of the ", limit,
           " classes nor the ignored label");
    const char* op = source == gather ? "gather" : source == index_select ? "index_select" : "scatter_add";
    fail(op, ": index ", index, " is outside a dimension of size ", limit);
  }
};

}  // namespace halftape
