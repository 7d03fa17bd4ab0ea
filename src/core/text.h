#pragma once

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <locale>
#include <optional>
#include <string>
#include <string_view>

#include "core/check.h"

namespace halftape {

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(),
                         [](char c) { return std::tolower(c, std::locale::classic()); });
  return lower;
}

/// Nothing unless all of the text is one number.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// True, yes or on, and their opposites, in any letter case.
inline std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

inline std::string decimals(double value, int places) {
  return concat(std::fixed, std::setprecision(places), value);
}

/// Turns CRLF and a lone CR into LF.
inline std::string with_lf_line_ends(std::string text) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

/// Such as "a, b, c and 9 more", for a message.
template <class Names>
std::string listing(const Names& names, std::size_t most = 4) {
  std::string text;
  std::size_t shown = 0;
  for (const auto& name : names) {
    if (shown == most) return concat(text, " and ", std::size(names) - most, " more");
    text += concat(shown++ > 0 ? ", " : "", name);
  }
  return shown > 0 ? text : "none";
}

}  // namespace halftape
