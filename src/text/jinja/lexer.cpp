#include "text/jinja/lexer.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>

#include "core/check.h"
#include "text/jinja/text.h"

namespace halftape::jinja {
namespace {

constexpr std::string_view decimal_digits = "0123456789";
constexpr std::string_view name_characters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

/// Every line end becomes LF, and the last one is dropped.
std::string with_plain_line_ends(std::string_view source) {
  std::string plain;
  for (; !source.empty(); source.remove_prefix(source.starts_with("\r\n") ? 2 : 1))
    plain += source[0] == '\r' ? '\n' : source[0];
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> run() {
    for (read_text(); !rest_.empty(); read_text()) {
      const std::string_view opening = take(2);
      if (!accept("-")) accept("+");
      opening == "{#" ? skip_comment() : read_tag(opening);
    }
    add(Token::Kind::end, "");
    return std::move(tokens_);
  }

 private:
  std::string_view take(std::size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += std::ranges::count(taken, '\n');
    return taken;
  }

  bool accept(std::string_view prefix) { return rest_.starts_with(prefix) && !take(prefix.size()).empty(); }
  bool is_at(std::size_t offset, std::string_view characters) const {
    return offset < rest_.size() && characters.find(rest_[offset]) != std::string_view::npos;
  }
  void skip_space() { take(rest_.size() - strip(rest_, Sides::left).size()); }
  void add(Token::Kind kind, std::string_view spelling) {
    tokens_.push_back({kind, std::string(spelling), line_});
  }

  void read_text() {
    std::size_t tag = rest_.find('{');
    while (tag != std::string_view::npos && !is_at(tag + 1, "{%#")) tag = rest_.find('{', tag + 1);
    const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
    std::string_view text = take(tag);
    if (is_at(2, "-")) {
      text = strip(text, Sides::right);
    } else if (is_at(1, "%#") && !is_at(2, "+")) {
      const std::size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip(text.substr(last_line)).empty())
        text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Token::Kind::text, text);
  }

  /// Also takes the white space that the delimiter removes.
  bool accept_closing(std::string_view closing) {
    const bool is_block = closing != "}}";
    const char sign = is_at(0, is_block ? "-+" : "-") ? rest_[0] : '\0';
    if (!rest_.substr(sign != '\0' ? 1 : 0).starts_with(closing)) return false;
    take(sign != '\0' ? 3 : 2);
    if (closing != "#}") add(Token::Kind::symbol, closing);
    if (sign == '-') skip_space();
    if (sign == '\0' && is_block) accept("\n");
    return true;
  }

  void skip_comment() {
    const std::size_t end = rest_.find("#}");
    check(end != std::string_view::npos, "a comment is never closed");
    take(end > 0 && is_at(end - 1, "-+") ? end - 1 : end);
    accept_closing("#}");
  }

  void read_tag(std::string_view opening) {
    const std::string_view closing = opening == "{{" ? "}}" : "%}";
    add(Token::Kind::symbol, opening);
    const int first_line = line_;
    for (int open_braces = 0; skip_space(), open_braces > 0 || !accept_closing(closing);) {
      if (rest_.empty()) {
        line_ = first_line;
        fail("'", opening, "' is never closed");
      }
      open_braces += is_at(0, "{") ? 1 : is_at(0, "}") ? -1 : 0;
      read_token();
    }
  }

  void read_token() {
    if (is_at(0, "'\"")) return read_string();
    if (is_at(0, decimal_digits)) return read_number();
    if (is_at(0, name_characters))
      return add(Token::Kind::name, take(rest_.find_first_not_of(name_characters)));
    const bool is_pair =
        (is_at(0, "=!<>") && is_at(1, "=")) || rest_.starts_with("//") || rest_.starts_with("**");
    if (is_pair || is_at(0, "+-*/%~<>=.,:|()[]{}")) return add(Token::Kind::symbol, take(is_pair ? 2 : 1));
    fail("unexpected '", tokenizing::first_character(rest_), "'");
  }

  void read_number() {
    const auto digits_end = [&](std::size_t from) {
      return std::min(rest_.find_first_not_of(decimal_digits, from), rest_.size());
    };
    const std::size_t whole = digits_end(0);
    std::size_t end = whole;
    // In `rows.0.1` both numbers are indexes.
    if (rest_.data()[-1] != '.') {
      if (is_at(end, ".") && is_at(end + 1, decimal_digits)) end = digits_end(end + 1);
      const std::size_t exponent = end + (is_at(end + 1, "+-") ? 2 : 1);
      if (is_at(end, "eE") && is_at(exponent, decimal_digits)) end = digits_end(exponent);
    }
    add(end == whole ? Token::Kind::integer : Token::Kind::real, take(end));
  }

  void read_string() {
    const std::string_view quote = take(1);
    const int first_line = line_;
    std::string text;
    while (!accept(quote)) {
      if (rest_.size() < 2) {
        line_ = first_line;
        fail("a string is never closed");
      }
      if (accept("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    add(Token::Kind::string, text);
  }

  void read_escape(std::string& text) {
    constexpr std::string_view letters = "\\'\"abfnrtv";
    constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
    check(!is_at(0, "N"), "the escape '\\N' is not supported");
    if (is_at(0, letters)) {
      text += meanings[letters.find(take(1))];
    } else if (is_at(0, "xuU01234567")) {
      const bool is_octal = is_at(0, decimal_digits);
      const std::size_t width = is_octal ? 3 : is_at(0, "x") ? 2 : is_at(0, "u") ? 4 : 8;
      if (!is_octal) take(1);
      const std::string_view digits = rest_.substr(0, width);
      std::uint32_t code = 0;
      const std::size_t read =
          std::from_chars(digits.begin(), digits.end(), code, is_octal ? 8 : 16).ptr - digits.begin();
      check((is_octal || read == width) && utf8proc_codepoint_valid(code), "the escape '", take(read),
            "' in a string is not a character");
      append_character(text, code);
    } else if (!accept("\n")) {
      text += '\\';
    }
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokens_of(std::string_view source, int& line) {
  return Lexer(with_plain_line_ends(source), line).run();
}

}  // namespace halftape::jinja
