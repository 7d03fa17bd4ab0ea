#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/merges.h"
#include "text/vocabulary.h"

namespace halftape::tokenizing {

struct BpeOptions {
  /// A word starts as its bytes, spelt in the byte alphabet, and not as its characters.
  bool byte_level = false;
  /// A character with no token becomes a token `<0xNN>` for each of its bytes.
  bool byte_fallback = false;
  /// A word that is a token is taken whole.
  bool ignore_merges = false;
  /// For a character that has no token otherwise. With none, that character is dropped.
  std::optional<std::string> unknown_token;
  bool fuse_unknown = false;
};

/// A token, and the bytes of its word that it covers.
struct WordToken {
  TokenId id;
  std::uint32_t begin;
  std::uint32_t end;
};

/// Byte-pair encoding: a word starts as its smallest tokens, and neighbours merge in the order of their rank.
class Bpe {
 public:
  /// Buffers that one thread keeps from word to word.
  class Workspace {
    friend class Bpe;

    struct Link {
      std::uint32_t previous;
      std::uint32_t next;
      /// Of the merge with the next token.
      std::uint32_t rank;
    };

    std::vector<WordToken> tokens_;
    std::vector<Link> links_;
    /// A heap of rank and position, each pair in one number.
    std::vector<std::uint64_t> queue_;
  };

  Bpe(Vocabulary vocabulary, const MergeList& merges, BpeOptions options);

  /// The result lasts until the workspace is used again.
  std::span<const WordToken> encode(std::string_view word, Workspace& workspace) const;
  /// Whether every word that has these two characters in a row has the tokens of its two parts.
  bool always_separates(std::string_view left, std::string_view right) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  TokenId find_whole(std::string_view word) const;
  void split(std::string_view word, std::vector<WordToken>& tokens) const;
  /// False if one of the bytes has no token.
  bool add_fallback(std::string_view unit, std::uint32_t begin, std::vector<WordToken>& tokens) const;
  /// Leaves `no_token` in place of each token that was merged into the one before.
  void merge(std::span<WordToken> tokens, Workspace& workspace) const;

  Vocabulary vocabulary_;
  Merges merges_;
  BpeOptions options_;
  TokenId unknown_ = no_token;
  /// The token of each word of one byte.
  std::array<TokenId, 256> byte_tokens_{};
  std::array<TokenId, 256> fallback_tokens_{};
};

}  // namespace halftape::tokenizing
