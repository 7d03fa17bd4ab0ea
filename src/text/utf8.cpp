#include "text/utf8.h"

#include <utf8proc.h>

#include <array>

#include "core/check.h"

namespace halftape::tokenizing {
namespace {

constexpr std::size_t max_character_bytes = 4;

/// The first character's size, which is negative if it is not valid.
utf8proc_ssize_t read_character(std::string_view bytes, utf8proc_int32_t& code_point) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes),
                          &code_point);
}

}  // namespace

char32_t first_code_point(std::string_view text) {
  utf8proc_int32_t code_point = 0;
  read_character(text, code_point);
  return code_point;
}

void append_code_point(std::string& text, char32_t code_point) {
  std::array<utf8proc_uint8_t, max_character_bytes> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

std::size_t valid_length(std::string_view bytes) {
  std::size_t length = 0;
  for (utf8proc_int32_t ignored = 0; length < bytes.size();) {
    const bool is_ascii = static_cast<unsigned char>(bytes[length]) < 0x80;
    const utf8proc_ssize_t size = is_ascii ? 1 : read_character(bytes.substr(length), ignored);
    if (size < 0) break;
    length += size;
  }
  return length;
}

bool is_unfinished_character(std::string_view bytes) {
  if (bytes.empty() || bytes.size() >= max_character_bytes) return false;
  // Whatever range a character allows for its next byte, it holds the lowest or the highest continuation.
  for (const char filler : {'\x80', '\xBF'}) {
    std::string filled(bytes);
    filled.resize(max_character_bytes, filler);
    if (utf8proc_int32_t ignored = 0; read_character(filled, ignored) > std::ssize(bytes)) return true;
  }
  return false;
}

std::string_view append_repaired(std::string& text, std::string_view bytes) {
  while (true) {
    const std::size_t valid = valid_length(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty() || is_unfinished_character(bytes)) return bytes;
    std::size_t broken = 1;
    while (broken < bytes.size() && is_unfinished_character(bytes.substr(0, broken + 1))) ++broken;
    text += replacement_character;
    bytes.remove_prefix(broken);
  }
}

void refuse_wide_encodings(std::string_view start, std::string_view name) {
  const bool has_mark = start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
  const bool has_wide_ascii =
      start.size() >= 4 && ((start[0] == 0 && start[2] == 0) || (start[1] == 0 && start[3] == 0));
  const bool has_big_endian_32_bit_mark = start.starts_with(std::string_view("\0\0\xFE\xFF", 4));
  check(!has_mark && !has_wide_ascii && !has_big_endian_32_bit_mark, name,
        " is UTF-16 or UTF-32; save it as UTF-8");
}

}  // namespace halftape::tokenizing
