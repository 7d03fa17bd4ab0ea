#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/utf8.h"

namespace halftape::jinja {

/// The caller's number for one of the template's inputs.
using Origin = std::int64_t;

/// Bytes that came from one input. An empty run shows where an input that is empty was written.
struct Run {
  std::size_t begin;
  std::size_t end;
  Origin origin;
};

/// A UTF-8 string that remembers, however it is cut and joined, which of its bytes came from which input.
class Text {
 public:
  /// Appends to its last argument what stands for the character at that offset.
  using Rewrite = std::function<void(char32_t, std::size_t, std::string&)>;

  Text() = default;
  explicit Text(std::string_view bytes) { append(bytes); }
  Text(std::string_view bytes, Origin origin) : bytes_(bytes), runs_{{0, bytes.size(), origin}} {}

  std::string_view view() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  /// In order, and not overlapping. The bytes between them are the template's own.
  const std::vector<Run>& runs() const { return runs_; }

  Text& append(std::string_view bytes);
  Text& append(const Text& other) { return append(other, 0, other.size()); }
  Text& append(const Text& other, std::size_t begin, std::size_t end);
  Text slice(std::size_t begin, std::size_t end) const;
  Text rewritten(const Rewrite& rewrite) const;

  /// Set by the `safe` filter, after which Jinja's `+` escapes the other string for HTML.
  bool is_markup = false;

 private:
  std::string bytes_;
  std::vector<Run> runs_;
};

inline bool is_utf8(std::string_view bytes) { return tokenizing::valid_length(bytes) == bytes.size(); }
/// The character at `at`, which moves past it.
char32_t next_character(std::string_view text, std::size_t& at);
inline void append_character(std::string& text, char32_t character) {
  character < 0x80 ? text.push_back(static_cast<char>(character))
                   : tokenizing::append_code_point(text, character);
}
/// Where each character starts, and then the text's size.
std::vector<std::size_t> character_offsets(std::string_view text);
/// Takes linear time, which `std::string_view::find` does not promise.
std::size_t find_text(std::string_view text, std::string_view part, std::size_t from = 0);

// The rest do what Python's string methods do.

enum class Sides { left, right, both };
enum class Case { lower, upper, capitalized };

bool is_printable(char32_t character);
/// Without `characters`, it strips white space.
std::string_view strip(std::string_view text, Sides sides = Sides::both,
                       std::optional<std::string_view> characters = {});
Text strip(const Text& text, Sides sides, std::optional<std::string_view> characters);
/// Here and in `replace`, a negative `most` is no limit.
std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, std::int64_t most);
Text replace(const Text& text, std::string_view old, const Text& replacement, std::int64_t most);
Text in_case(const Text& text, Case wanted);

}  // namespace halftape::jinja
