#pragma once

#include <string_view>

#include "text/piece.h"

// Unicode's composed normal form. It acts on each cluster alone: a character, and the marks or Hangul vowels
// and finals that follow it.

namespace halftape::tokenizing {

/// `rewrite` is of `text`, and gets one edit for each cluster that changes.
void rewrite_as_nfc(std::string_view text, Rewrite& rewrite);

/// Whether this character starts a cluster, and alone is already in normal form.
bool is_nfc_cluster(std::string_view character);

}  // namespace halftape::tokenizing
