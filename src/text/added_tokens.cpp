#include "text/added_tokens.h"

#include <algorithm>
#include <utility>

#include "core/check.h"
#include "text/character_classes.h"
#include "text/utf8.h"

namespace halftape::tokenizing {
namespace {

bool overlaps_any(TextSpan span, std::span<const TextSpan> sorted) {
  auto other =
      std::partition_point(sorted.begin(), sorted.end(), [&](TextSpan s) { return s.end <= span.begin; });
  for (; other != sorted.end() && other->begin < span.end; ++other)
    if (other->begin < other->end) return true;
  return false;
}

bool stands_alone(std::string_view text, TextSpan span) {
  return (span.begin == 0 || !is_word_character(last_character(text.substr(0, span.begin)))) &&
         (span.end == text.size() || !is_word_character(first_character(text.substr(span.end))));
}

std::size_t start_of_spaces(std::string_view text, std::size_t end, std::size_t lowest) {
  while (end > lowest && is_white_space(last_character(text.substr(0, end))))
    end -= last_character(text.substr(0, end)).size();
  return end;
}

std::size_t end_of_spaces(std::string_view text, std::size_t begin) {
  while (begin < text.size() && is_white_space(first_character(text.substr(begin))))
    begin += first_character(text.substr(begin)).size();
  return begin;
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::ranges::sort(tokens_, {}, &AddedToken::text);
  if (const auto twin = std::ranges::adjacent_find(tokens_, {}, &AddedToken::text); twin != tokens_.end())
    fail("two added tokens are both '", twin->text, "' once they are normalised");
  for (const AddedToken& token : tokens_) {
    first_bytes_.set(static_cast<unsigned char>(token.text[0]));
    for (std::string_view rest = token.text; !rest.empty();) {
      std::string pair(first_character(rest));
      rest.remove_prefix(pair.size());
      neighbours_.insert(rest.empty() ? pair : pair.append(first_character(rest)));
    }
  }
}

void AddedTokens::split(const Piece& piece, std::span<const TextSpan> plain, const TakeToken& take_token,
                        const TakePiece& take_text) const {
  const std::string_view text = piece.text;
  std::size_t given = 0;
  std::size_t spaces_end = 0;  // Kept, or a token of spaces would scan a long run of them again and again.
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<unsigned char>(text[at])] ? longest_at(piece, at, plain) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    TextSpan match{at, at + token->text.size()};
    at = match.end;  // As in the reference, the search goes on inside the spaces that a token swallows.
    if (token->single_word && !stands_alone(text, match)) continue;
    if (token->strip_left) match.begin = std::max(given, start_of_spaces(text, match.begin, given));
    if (token->strip_right) match.end = spaces_end = end_of_spaces(text, std::max(match.end, spaces_end));
    if (match.begin >= match.end) continue;
    if (given < match.begin) take_text(piece.slice(given, match.begin));
    take_token(token->id, piece.slice(match.begin, match.end));
    given = match.end;
  }
  if (given < text.size()) take_text(piece.slice(given, text.size()));
}

bool AddedTokens::may_reach(std::string_view left, std::string_view right) const {
  return neighbours_.contains(std::string(left)) || neighbours_.contains(std::string(left).append(right));
}

const AddedToken* AddedTokens::longest_at(const Piece& piece, std::size_t at,
                                          std::span<const TextSpan> plain) const {
  const AddedToken* longest = nullptr;
  // The candidates share the text's next `size` bytes and are longer, so the shortest is the first.
  std::span<const AddedToken> candidates = tokens_;
  for (std::size_t size = 0; !candidates.empty() && at + size < piece.text.size(); ++size) {
    const auto byte = static_cast<unsigned char>(piece.text[at + size]);
    const auto byte_of = [&](const AddedToken& token) {
      return static_cast<unsigned char>(token.text[size]);
    };
    candidates = {std::ranges::lower_bound(candidates, byte, {}, byte_of),
                  std::ranges::upper_bound(candidates, byte, {}, byte_of)};
    if (candidates.empty() || candidates[0].text.size() > size + 1) continue;
    if (!candidates[0].special || !overlaps_any(piece.slice(at, at + size + 1).origin(), plain))
      longest = candidates.data();
    candidates = candidates.subspan(1);
  }
  return longest;
}

}  // namespace halftape::tokenizing
