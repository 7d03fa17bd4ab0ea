#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/piece.h"

namespace halftape::tokenizing {

struct Nfc {};

struct Prepend {
  std::string character;
};

/// One character by another.
struct Replace {
  std::string what;
  std::string with;
};

/// The steps that rewrite the text between added tokens.
struct Normalizer {
  std::vector<std::variant<Nfc, Prepend, Replace>> steps;

  /// `piece` is not empty. The steps before `first_step` are left out.
  void apply(const Piece& piece, const TakePiece& take, std::size_t first_step = 0) const;
  std::string apply(std::string_view text) const;

  /// What `character` becomes inside a text, before `next`. Nothing unless that is one character, whatever
  /// else surrounds it.
  std::optional<std::string> image_of(std::string_view character, std::string_view next) const;
};

}  // namespace halftape::tokenizing
