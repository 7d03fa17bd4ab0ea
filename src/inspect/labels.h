#pragma once

#include <halftape/tape.h>

#include <algorithm>
#include <string>

#include "core/check.h"

// The words that the tape's table and its picture share.

namespace halftape::labels {

/// A name of the user's must not break a row or a line.
inline std::string on_one_line(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return text;
}

inline std::string of(const TapeEntry::Output& output) {
  return concat(output.dtype, ' ', output.shape, output.device.is_cpu() ? "" : concat(" on ", output.device));
}

inline std::string tensor_of(const SavedInfo& saved) {
  return concat(saved.dtype, ' ', saved.shape, saved.is_weight ? " weight" : "");
}

inline std::string state_of(const SavedInfo& saved) {
  return concat(to_string(saved.how), saved.restored ? ", ready" : "");
}

inline std::string totals_of(const Tape& tape) {
  return concat("Saved, besides weights: ", format_bytes(tape.bytes(Saving::kept)), " kept, ",
                format_bytes(tape.bytes(Saving::recomputed)), " recomputed, ",
                format_bytes(tape.bytes(Saving::offloaded)), " offloaded");
}

}  // namespace halftape::labels
