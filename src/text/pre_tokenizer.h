#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/pattern.h"
#include "text/piece.h"

namespace halftape::tokenizing {

/// Cuts a piece at a pattern's matches.
struct Split {
  /// What becomes of a match.
  enum class Behavior : std::uint8_t {
    isolated,
    removed,
    merged_with_previous,
    merged_with_next,
    contiguous
  };
  /// What is known of the places where it cuts, without running it.
  enum class Kind : std::uint8_t { unknown, words, digits, before_mark };

  static Split on_regex(std::string_view regex, Behavior behavior, bool invert);
  static Split like_gpt2();
  static Split digits(bool individual);
  static Split before(std::string_view mark);

  Pattern pattern;
  Behavior behavior = Behavior::isolated;
  /// What lies between the matches counts as the matches.
  bool invert = false;
  Kind kind = Kind::unknown;
};

/// Writes each space as `mark`, and starts a piece with one if it has none.
struct MarkSpaces {
  enum class Prefix : std::uint8_t { never, first_piece, every_piece };

  std::string mark;
  Prefix prefix;
};

/// How the steps treat the place between two characters, in any text.
struct Seam {
  enum class Kind : std::uint8_t { between_words, inside_word, unknown };

  Kind kind;
  /// The second character, as the model gets it.
  std::string_view right;
};

/// The steps that cut normalised text into the words that the model encodes.
struct PreTokenizer {
  std::vector<std::variant<Split, MarkSpaces>> steps;

  /// No piece is empty, in or out. The steps before `first_step` are left out.
  void apply(const Piece& piece, const TakePiece& take, std::size_t first_step = 0) const;
  /// `left` is a letter or a number.
  Seam seam(std::string_view left, std::string_view right) const;
};

}  // namespace halftape::tokenizing
