#pragma once

#include <halftape/train/dataset.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "core/check.h"
#include "core/text.h"

// What holds for every kind of training data.

namespace halftape::train {

/// Without a UTF-8 byte-order mark, and with LF line ends.
inline std::string normalized_text(std::string text, const std::string& name) {
  check(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"), name,
        " is UTF-16 or UTF-32; save it as UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return with_lf_line_ends(std::move(text));
}

inline void check_batch_options(const BatchOptions& options) {
  check(options.batch > 0 && options.length > 0, "batch: expected a positive batch and length, got ",
        options.batch, " and ", options.length);
  check(options.rank >= 0 && options.rank < options.ranks, "batch: expected a rank below ", options.ranks,
        ", got ", options.rank);
  check(options.accumulate > 0, "batch: expected a positive accumulate, got ", options.accumulate);
}

/// `share` of `size`, but at least one and not all. `name` and `things` are for messages.
inline std::int64_t held_out_count(std::int64_t size, double share, const std::string& name,
                                   const char* things) {
  check(share > 0 && share < 1, "split: expected a share above 0 and below 1, got ", share);
  check(size >= 2, "cannot split ", name, ": that takes at least 2 ", things, ", and it has ", size);
  return std::clamp<std::int64_t>(std::llround(share * static_cast<double>(size)), 1, size - 1);
}

}  // namespace halftape::train
