#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace halftape::tokenizing {

inline constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// These four take valid UTF-8, and the first three a text that is not empty.

inline std::string_view first_character(std::string_view text) {
  std::size_t size = 1;
  while (size < text.size() && is_continuation(text[size])) ++size;
  return text.substr(0, size);
}

inline std::string_view last_character(std::string_view text) {
  std::size_t begin = text.size() - 1;
  while (begin > 0 && is_continuation(text[begin])) --begin;
  return text.substr(begin);
}

char32_t first_code_point(std::string_view text);

inline bool is_one_character(std::string_view text) { return !text.empty() && first_character(text) == text; }

void append_code_point(std::string& text, char32_t code_point);

/// How many of the first bytes are whole, valid characters.
std::size_t valid_length(std::string_view bytes);

/// Whether more bytes could make these one character.
bool is_unfinished_character(std::string_view bytes);

/// Appends `bytes` with one U+FFFD for each broken character. Returns the unfinished one at the end, if any.
std::string_view append_repaired(std::string& text, std::string_view bytes);

/// Refuses a file that starts like UTF-16 or UTF-32, with or without a byte-order mark.
void refuse_wide_encodings(std::string_view start, std::string_view name);

}  // namespace halftape::tokenizing
