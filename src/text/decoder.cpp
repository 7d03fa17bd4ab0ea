#include "text/decoder.h"

#include <charconv>

#include "text/byte_alphabet.h"
#include "text/utf8.h"

namespace halftape::tokenizing {
namespace {

/// For a token such as `<0x0A>`.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  const char* const end = &token.back();
  if (std::from_chars(end - 2, end, byte, 16).ptr != end) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

void Decoding::push(std::string_view token, std::string& text) {
  const std::size_t start = text.size();
  if (decoder_.spaces_between_tokens && !is_first_) text += ' ';
  const std::string spelling = replaced(token);
  is_first_ = false;
  if (decoder_.bytes == Decoder::Bytes::alphabet) {
    held_ += bytes_spelt_by(spelling).value_or(spelling);
    held_.erase(0, held_.size() - append_repaired(text, held_).size());
  } else if (const auto byte = fallback_byte(spelling); byte && decoder_.bytes == Decoder::Bytes::fallback) {
    held_ += *byte;
  } else {
    release_held(text);
    text += spelling;
  }
  strip_start(text, start);
}

void Decoding::finish(std::string& text) {
  const std::size_t start = text.size();
  release_held(text);
  strip_start(text, start);
}

void Decoding::forget_whole_characters() {
  std::string whole = held_.substr(0, valid_length(held_));
  held_.erase(0, whole.size());
  strip_start(whole, 0);
}

std::string Decoding::replaced(std::string_view token) const {
  if (!decoder_.replace) return std::string(token);
  Rewrite rewrite(Piece{token});
  const bool removes = is_first_ && decoder_.removes_from_first;
  rewrite.replace_all(decoder_.replace->what, removes ? std::string_view() : decoder_.replace->with);
  return std::string(rewrite.finish().text);
}

void Decoding::release_held(std::string& text) {
  if (valid_length(held_) == held_.size()) {
    text += held_;
  } else {
    const std::size_t broken = decoder_.bytes == Decoder::Bytes::fallback ? held_.size() : 1;
    for (std::size_t i = 0; i < broken; ++i) text += replacement_character;
  }
  held_.clear();
}

void Decoding::strip_start(std::string& text, std::size_t from) {
  std::size_t end = from;
  for (; left_to_strip_ > 0 && std::string_view(text).substr(end).starts_with(decoder_.strip);
       --left_to_strip_)
    end += decoder_.strip.size();
  if (end < text.size()) left_to_strip_ = 0;
  text.erase(from, end - from);
}

}  // namespace halftape::tokenizing
