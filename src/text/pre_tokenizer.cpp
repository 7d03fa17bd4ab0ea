#include "text/pre_tokenizer.h"

#include <algorithm>
#include <array>

#include "text/character_classes.h"

namespace halftape::tokenizing {
namespace {

// The patterns of GPT-2, Llama 3 and Qwen. Each takes linear time, and ends a match wherever a run of letters
// or of numbers ends.
constexpr std::array<std::string_view, 3> word_patterns{
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)"};

bool stay_together(Split::Behavior behavior, bool first_is_match, bool second_is_match) {
  switch (behavior) {
    case Split::Behavior::merged_with_previous: return !first_is_match && second_is_match;
    case Split::Behavior::merged_with_next: return first_is_match && !second_is_match;
    case Split::Behavior::contiguous: return first_is_match == second_is_match;
    default: return false;
  }
}

void split_piece(const Split& split, const Piece& piece, const TakePiece& take) {
  TextSpan word;
  bool ends_in_match = false;
  const auto finish_word = [&] {
    const bool is_removed = split.behavior == Split::Behavior::removed && ends_in_match;
    if (word.begin < word.end && !is_removed) take(piece.slice(word.begin, word.end));
    word.begin = word.end;
  };
  const auto advance_to = [&](std::size_t end, bool is_match) {
    if (end == word.end) return;
    if (!stay_together(split.behavior, ends_in_match, is_match)) finish_word();
    word.end = end;
    ends_in_match = is_match;
  };
  split.pattern.for_each_match(piece.text, [&](TextSpan match) {
    advance_to(match.begin, split.invert);
    advance_to(match.end, !split.invert);
  });
  advance_to(piece.text.size(), split.invert);
  finish_word();
}

void mark_spaces(const MarkSpaces& step, const Piece& piece, const TakePiece& take) {
  const bool wants_prefix = step.prefix == MarkSpaces::Prefix::every_piece ||
                            (step.prefix == MarkSpaces::Prefix::first_piece && piece.origin().begin == 0);
  Rewrite rewrite(piece);
  if (wants_prefix && !piece.text.starts_with(' ') && !piece.text.starts_with(step.mark))
    rewrite.prepend(step.mark);
  if (step.mark != " ") rewrite.replace_all(" ", step.mark);
  take(rewrite.finish());
}

Seam::Kind seam_of(const Split& split, std::string_view left, std::string_view right) {
  using enum Seam::Kind;
  switch (split.kind) {
    case Split::Kind::words:
      return (is_letter(left) ? is_letter(right) : is_number(right)) ? unknown : between_words;
    case Split::Kind::digits:
      if (is_number(left) != is_number(right)) return between_words;
      return is_number(left) ? unknown : inside_word;
    case Split::Kind::before_mark: return split.pattern.is_found_in(right) ? between_words : inside_word;
    default: return unknown;
  }
}

}  // namespace

Split Split::on_regex(std::string_view regex, Behavior behavior, bool invert) {
  const bool is_known = std::ranges::find(word_patterns, regex) != word_patterns.end();
  // These patterns match every character, so removing all but their matches isolates those too.
  const bool isolates = behavior == Behavior::isolated || (behavior == Behavior::removed && invert);
  return {is_known ? Pattern::trusted(regex) : Pattern::untrusted(regex), behavior, invert,
          is_known && isolates ? Kind::words : Kind::unknown};
}

Split Split::like_gpt2() { return on_regex(word_patterns[0], Behavior::isolated, false); }

Split Split::digits(bool individual) {
  return {.pattern = Pattern::trusted(individual ? R"(\p{N})" : R"(\p{N}+)"), .kind = Kind::digits};
}

Split Split::before(std::string_view mark) {
  return {
      .pattern = Pattern::literal(mark), .behavior = Behavior::merged_with_next, .kind = Kind::before_mark};
}

void PreTokenizer::apply(const Piece& piece, const TakePiece& take, std::size_t first_step) const {
  if (first_step == steps.size()) return take(piece);
  const auto go_on = [&](const Piece& part) { apply(part, take, first_step + 1); };
  if (const auto* split = std::get_if<Split>(&steps[first_step])) {
    split_piece(*split, piece, std::cref(go_on));
  } else {
    mark_spaces(std::get<MarkSpaces>(steps[first_step]), piece, std::cref(go_on));
  }
}

Seam PreTokenizer::seam(std::string_view left, std::string_view right) const {
  for (const auto& step : steps) {
    if (const auto* split = std::get_if<Split>(&step)) {
      if (const Seam::Kind kind = seam_of(*split, left, right); kind != Seam::Kind::inside_word)
        return {kind, right};
    } else if (right == " ") {
      right = std::get<MarkSpaces>(step).mark;
    }
  }
  return {Seam::Kind::inside_word, right};
}

}  // namespace halftape::tokenizing
