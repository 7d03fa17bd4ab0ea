#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace halftape::jinja {

struct Token {
  /// The delimiters `{{`, `}}`, `{%` and `%}` are symbols.
  enum class Kind { text, name, string, integer, real, symbol, end };

  Kind kind;
  /// A string's escapes are undone.
  std::string spelling;
  int line;
};

/// Drops comments and white space as Jinja does with `trim_blocks` and `lstrip_blocks`. Keeps `line` at the
/// line being read, for the caller's error message.
std::vector<Token> tokens_of(std::string_view source, int& line);

}  // namespace halftape::jinja
