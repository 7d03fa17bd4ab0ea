#include "text/pattern_dialect.h"

#include <algorithm>

#include "core/check.h"
#include "core/text.h"
#include "text/utf8.h"

namespace halftape::tokenizing {
namespace {

/// The next construct of a pattern. It is supported only if both dialects give it one meaning.
struct Construct {
  std::string_view text;
  bool is_supported = true;
};

std::string_view up_to_closing_brace(std::string_view rest) {
  return rest.substr(0, std::min(rest.find('}'), rest.size() - 1) + 1);
}

Construct escape_at(std::string_view rest) {
  if (rest.size() < 2) return {rest, false};
  if (rest.starts_with("\\x{")) return {up_to_closing_brace(rest)};
  if (rest.starts_with("\\p{") || rest.starts_with("\\P{")) {
    // Only general categories, since PCRE2 widens a script to the characters that it shares with others.
    const std::string_view property = up_to_closing_brace(rest);
    return {property, property.size() <= std::string_view("\\p{Lu}").size()};
  }
  const std::string_view escaped = first_character(rest.substr(1));
  const bool is_supported = !std::isalnum(escaped[0], std::locale::classic()) ||
                            std::string_view("sSdDrntfAz").find(escaped) != std::string_view::npos;
  return {rest.substr(0, 1 + escaped.size()), is_supported};
}

Construct group_at(std::string_view rest) {
  for (const std::string_view opening : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"})
    if (rest.starts_with(opening)) return {opening};
  if (rest.starts_with("(?") || rest.starts_with("(*"))
    return {rest.substr(0, std::min(rest.find_first_of(":)"), rest.size() - 1) + 1), false};
  return {"("};
}

/// To Oniguruma `{,2}` is a count, `{1,2}+` a repeat of a repeat, and `{2}?` an optional one.
Construct count_at(std::string_view rest) {
  const std::string_view count = up_to_closing_brace(rest);
  const std::string_view after = rest.substr(count.size());
  if (after.starts_with('+') || after.starts_with('?')) return {rest.substr(0, count.size() + 1), false};
  const std::string_view bounds = count.substr(1, count.size() - 2);
  // The budget of a search cannot see the work of reaching the least count, so that must be small.
  const auto least = parse_number<std::uint8_t>(bounds.substr(0, bounds.find(',')));
  return {count, least && bounds.find_first_not_of("0123456789,") == std::string_view::npos};
}

Construct construct_at(std::string_view rest, bool in_class) {
  if (rest[0] == '\\') return escape_at(rest);
  if (in_class && rest.starts_with("&&")) return {"&&", false};
  if (in_class) return {first_character(rest), rest[0] != '['};
  for (const std::string_view opening : {"[]", "[^]"})
    if (rest.starts_with(opening)) return {opening, false};
  if (rest[0] == '(') return group_at(rest);
  if (rest[0] == '{') return count_at(rest);
  return {first_character(rest)};
}

}  // namespace

std::string in_pcre2_dialect(std::string_view pattern) {
  std::string translated;
  bool in_class = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    const auto [text, is_supported] = construct_at(rest, in_class);
    check(is_supported, "the pattern '", pattern, "' uses '", text, in_class ? "' in a class" : "'",
          ", which is not supported");
    if (text == "[" || text == "]") in_class = text == "[";
    // PCRE2's own \s also takes U+180E, which Unicode no longer counts as a space.
    translated += text == "\\s" ? "\\p{White_Space}" : text == "\\S" ? "\\P{White_Space}" : text;
    rest.remove_prefix(text.size());
  }
  return translated;
}

}  // namespace halftape::tokenizing
