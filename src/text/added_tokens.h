#pragma once

#include <bitset>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/piece.h"
#include "text/vocabulary.h"

namespace halftape::tokenizing {

struct AddedToken {
  /// As it is matched, so normalised if the token is. Not empty.
  std::string text;
  TokenId id = no_token;
  bool special = false;
  /// It matches only with no word character on either side.
  bool single_word = false;
  /// These swallow the white space beside it.
  bool strip_left = false;
  bool strip_right = false;
};

/// Tokens that are cut out of the text before the model sees it. The leftmost wins, and then the longest.
class AddedTokens {
 public:
  using TakeToken = std::function<void(TokenId, const Piece&)>;

  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  /// Gives out the tokens and the text between them, in order. No special token overlaps a `plain` span.
  void split(const Piece& piece, std::span<const TextSpan> plain, const TakeToken& take_token,
             const TakePiece& take_text) const;

  /// Whether a token could end with the character `left`, or go on from it to `right`.
  bool may_reach(std::string_view left, std::string_view right) const;

 private:
  const AddedToken* longest_at(const Piece& piece, std::size_t at, std::span<const TextSpan> plain) const;

  /// Sorted by text.
  std::vector<AddedToken> tokens_;
  std::bitset<256> first_bytes_;
  /// Each two characters in a row of any token, and each token's last character.
  std::set<std::string> neighbours_;
};

}  // namespace halftape::tokenizing
