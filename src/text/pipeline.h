#pragma once

#include <halftape/train/tokenizer.h>

#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/added_tokens.h"
#include "text/bpe.h"
#include "text/decoder.h"
#include "text/normalizer.h"
#include "text/pre_tokenizer.h"

namespace halftape::tokenizing {

using train::Tokens;

/// What the post-processor puts around a text.
struct Frame {
  Tokens before;
  Tokens after;
};

/// A tokenizer's steps, in the order that a text passes through them.
struct Pipeline {
  AddedTokens raw_tokens = {};
  Normalizer normalizer = {};
  AddedTokens normalized_tokens = {};
  PreTokenizer pre_tokenizer = {};
  Bpe model;
  Frame frame = {};
  Decoder decoder = {};
  /// The added tokens, as the file spells them.
  Vocabulary added = {};
  /// The same as they are matched, which is also how they are decoded.
  std::unordered_map<std::int64_t, AddedToken> added_by_id = {};

  /// Appends the tokens of valid UTF-8, without the frame, and unless `spans` is null their origins.
  void encode(std::string_view text, std::span<const TextSpan> plain, Tokens& tokens,
              std::vector<TextSpan>* spans = nullptr) const;

  /// Whether the text can be encoded in two parts at this character, whatever comes before and after `text`.
  /// The tokens are then those of the first part, and those that the second adds to the character before it.
  bool can_cut(std::string_view text, std::size_t at) const;

  std::int64_t size() const;
  bool is_special(std::int64_t id) const;
  std::optional<std::string_view> token(std::int64_t id) const;
};

}  // namespace halftape::tokenizing
