#include "text/byte_alphabet.h"

#include <array>

#include "text/utf8.h"

namespace halftape::tokenizing {
namespace {

/// A printable Latin-1 character stands for itself, and the other 68 bytes take U+0100 upwards.
constexpr auto letter_of_byte = [] {
  std::array<char32_t, 256> letters{};
  char32_t next_spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_printable = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
    letters[byte] = is_printable ? byte : next_spare++;
  }
  return letters;
}();

constexpr auto byte_of_letter = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[letter_of_byte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string token;
  for (const unsigned char byte : bytes) append_code_point(token, letter_of_byte[byte]);
  return token;
}

std::optional<std::string> bytes_spelt_by(std::string_view token) {
  std::string bytes;
  for (; !token.empty(); token.remove_prefix(first_character(token).size())) {
    const char32_t letter = first_code_point(token);
    if (letter >= byte_of_letter.size() || byte_of_letter[letter] < 0) return std::nullopt;
    bytes += static_cast<char>(byte_of_letter[letter]);
  }
  return bytes;
}

}  // namespace halftape::tokenizing
