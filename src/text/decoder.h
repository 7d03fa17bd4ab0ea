#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "text/normalizer.h"

namespace halftape::tokenizing {

/// How tokens' strings become text. The members act in this order.
struct Decoder {
  enum class Bytes : std::uint8_t { none, alphabet, fallback };

  /// For a file with no decoder.
  bool spaces_between_tokens = false;
  std::optional<Replace> replace;
  /// In the first token, `replace` removes its character.
  bool removes_from_first = false;
  Bytes bytes = Bytes::none;
  /// The text loses up to `strip_count` of this character from its start.
  std::string strip;
  std::size_t strip_count = 0;
};

/// Decodes one text, a token at a time. Each call appends what has become certain.
class Decoding {
 public:
  explicit Decoding(const Decoder& decoder) : decoder_(decoder), left_to_strip_(decoder.strip_count) {}

  void push(std::string_view token, std::string& text);
  void finish(std::string& text);
  /// Drops the whole characters that are held back, since they belong to the text before.
  void forget_whole_characters();

 private:
  std::string replaced(std::string_view token) const;
  void release_held(std::string& text);
  void strip_start(std::string& text, std::size_t from);

  const Decoder& decoder_;
  /// An unfinished character, or with byte fallback a whole run of bytes: one bad byte spoils all of those.
  std::string held_;
  bool is_first_ = true;
  std::size_t left_to_strip_;
};

}  // namespace halftape::tokenizing
