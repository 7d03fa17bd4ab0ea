#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace halftape::cli {

/// A GPU as its maker describes it.
struct Card {
  /// Its memory, less the CUDA context and cuBLASLt.
  std::size_t budget_bytes() const;

  std::string name;
  std::size_t memory_bytes = 0;
  int compute_capability = 0;
  /// Dense, in half precision with FP32 sums.
  double matmul_flops_per_s = 0;
  /// What a pinned copy reaches in one direction.
  double bus_bytes_per_s = 0;
};

/// By its name, in any letter case and with or without spaces. A size stands for the usual card with that
/// much memory. Anything else is an error.
Card card_named(const std::string& text);
/// The one for which times are modelled if none is named.
Card usual_card();

}  // namespace halftape::cli
