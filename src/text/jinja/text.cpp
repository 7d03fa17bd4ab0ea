#include "text/jinja/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "text/jinja/budget.h"

namespace halftape::jinja {
namespace {

using tokenizing::first_character;
using tokenizing::first_code_point;
using tokenizing::is_continuation;
using tokenizing::last_character;

bool is_space(char32_t c) {
  if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
  const utf8proc_category_t category = utf8proc_category(c);
  return c == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_cased(char32_t c) {
  const utf8proc_category_t category = utf8proc_category(c);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

void append_lower(std::string& out, char32_t c, std::string_view text, std::size_t at) {
  const bool is_final_sigma = c == U'Σ' && at > 0 &&
                              is_cased(first_code_point(last_character(text.substr(0, at)))) &&
                              (at + 2 == text.size() || !is_cased(first_code_point(text.substr(at + 2))));
  append_character(out, is_final_sigma ? U'ς' : utf8proc_tolower(c));
  if (c == U'İ') append_character(out, U'\u0307');
}

/// Case folding finds the small letters whose capital is several letters, such as ß.
void append_upper(std::string& out, char32_t c, bool only_first) {
  std::array<utf8proc_int32_t, 4> letters{};
  const auto count = utf8proc_decompose_char(c, letters.data(), letters.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || utf8proc_category(c) == UTF8PROC_CATEGORY_LU)
    return append_character(out, only_first ? utf8proc_totitle(c) : utf8proc_toupper(c));
  for (int i = 0; i < count; ++i)
    append_character(out, i > 0 && only_first ? letters[i] : utf8proc_toupper(letters[i]));
}

}  // namespace

Text& Text::append(std::string_view bytes) {
  Budget::spend_on(bytes.size());
  Budget::allow_size(size() + bytes.size() + runs_.size() * sizeof(Run));
  bytes_ += bytes;
  return *this;
}

Text& Text::append(const Text& other, std::size_t begin, std::size_t end) {
  for (auto run = std::ranges::lower_bound(other.runs_, begin, {}, &Run::end);
       run != other.runs_.end() && run->begin <= end; ++run) {
    Budget::spend(1);
    const Run part{size() + std::max(run->begin, begin) - begin, size() + std::min(run->end, end) - begin,
                   run->origin};
    const bool only_touches = part.begin == part.end && run->begin < run->end && begin < end;
    if (only_touches) continue;
    if (!runs_.empty() && runs_.back().origin == part.origin && runs_.back().end == part.begin) {
      runs_.back().end = part.end;
    } else {
      runs_.push_back(part);
    }
  }
  return append(other.view().substr(begin, end - begin));
}

Text Text::slice(std::size_t begin, std::size_t end) const {
  Text part;
  part.is_markup = is_markup;
  part.append(*this, begin, end);
  return part;
}

Text Text::rewritten(const Rewrite& rewrite) const {
  Budget::spend(size() / 4 + runs_.size());
  Text result;
  std::size_t at = 0;
  const auto rewrite_until = [&](std::size_t end) {
    while (at < end) {
      const std::size_t offset = at;
      rewrite(next_character(bytes_, at), offset, result.bytes_);
      Budget::allow_size(result.size());
    }
    return result.size();
  };
  for (const Run& run : runs_)
    result.runs_.push_back({rewrite_until(run.begin), rewrite_until(run.end), run.origin});
  rewrite_until(size());
  return result;
}

char32_t next_character(std::string_view text, std::size_t& at) {
  if (static_cast<unsigned char>(text[at]) < 0x80) return text[at++];
  const std::string_view character = first_character(text.substr(at));
  at += character.size();
  return first_code_point(character);
}

std::vector<std::size_t> character_offsets(std::string_view text) {
  Budget::spend(text.size() / 8);
  Budget::allow_size(text.size() * 4);
  std::vector<std::size_t> offsets;
  offsets.reserve(text.size() + 1);
  for (std::size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || !is_continuation(text[at])) offsets.push_back(at);
  }
  return offsets;
}

std::size_t find_text(std::string_view text, std::string_view part, std::size_t from) {
  if (part.empty()) return from;
  if (part.size() > text.size() - from) return std::string_view::npos;
  const auto* found =
      static_cast<const char*>(memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const std::size_t at = found != nullptr ? found - text.data() : std::string_view::npos;
  Budget::spend_on(std::min(at, text.size()) - from + part.size());
  return at;
}

bool is_printable(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(character);
  return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string_view strip(std::string_view text, Sides sides, std::optional<std::string_view> characters) {
  const auto goes = [&](std::string_view character) {
    Budget::spend(1);
    return characters ? find_text(*characters, character) != std::string_view::npos
                      : is_space(first_code_point(character));
  };
  while (sides != Sides::right && !text.empty() && goes(first_character(text)))
    text.remove_prefix(first_character(text).size());
  while (sides != Sides::left && !text.empty() && goes(last_character(text)))
    text.remove_suffix(last_character(text).size());
  return text;
}

Text strip(const Text& text, Sides sides, std::optional<std::string_view> characters) {
  const std::string_view kept = strip(text.view(), sides, characters);
  const std::size_t begin = kept.data() - text.view().data();
  return text.slice(begin, begin + kept.size());
}

std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, std::int64_t most) {
  check(separator != "", "split got an empty separator");
  const std::string_view bytes = text.view();
  std::vector<Text> parts;
  for (std::size_t begin = 0; begin <= bytes.size();) {
    const bool may_cut = std::ssize(parts) != most;
    std::size_t end = bytes.size();
    if (!separator) {
      begin = end - strip(bytes.substr(begin), Sides::left).size();
      if (begin == end) break;
      for (std::size_t at = begin; may_cut && at < end;) {
        if (const std::size_t before = at; is_space(next_character(bytes, at))) end = before;
      }
    } else if (may_cut) {
      end = std::min(end, find_text(bytes, *separator, begin));
    }
    Budget::allow_size((parts.size() + 1) * sizeof(Text));
    parts.push_back(text.slice(begin, end));
    begin = end + separator.value_or("").size();
  }
  return parts;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, std::int64_t most) {
  Text result;
  std::size_t copied = 0;
  for (std::size_t from = 0, done = 0; done < static_cast<std::size_t>(most); ++done) {
    const std::size_t at = find_text(text.view(), old, from);
    if (at == std::string_view::npos) break;
    result.append(text, copied, at).append(replacement);
    copied = from = at + old.size();
    if (from == text.size() && old.empty()) break;
    if (old.empty()) next_character(text.view(), from);
  }
  result.append(text, copied, text.size());
  return result;
}

Text in_case(const Text& text, Case wanted) {
  return text.rewritten([&](char32_t c, std::size_t at, std::string& out) {
    if (wanted == Case::lower || (wanted == Case::capitalized && at > 0))
      return append_lower(out, c, text.view(), at);
    append_upper(out, c, wanted == Case::capitalized);
  });
}

}  // namespace halftape::jinja
