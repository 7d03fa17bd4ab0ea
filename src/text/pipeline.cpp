#include "text/pipeline.h"

#include <algorithm>

#include "text/character_classes.h"
#include "text/utf8.h"

namespace halftape::tokenizing {

void Pipeline::encode(std::string_view text, std::span<const TextSpan> plain, Tokens& tokens,
                      std::vector<TextSpan>* spans) const {
  Bpe::Workspace workspace;
  const AddedTokens::TakeToken take_token = [&](TokenId id, const Piece& piece) {
    tokens.push_back(id);
    if (spans != nullptr) spans->push_back(piece.origin());
  };
  const TakePiece take_word = [&](const Piece& word) {
    for (const WordToken& token : model.encode(word.text, workspace))
      take_token(token.id, word.slice(token.begin, token.end));
  };
  const TakePiece pre_tokenize = [&](const Piece& piece) { pre_tokenizer.apply(piece, take_word); };
  const TakePiece take_normalized = [&](const Piece& piece) {
    normalized_tokens.split(piece, plain, take_token, pre_tokenize);
  };
  raw_tokens.split({text}, plain, take_token,
                   [&](const Piece& piece) { normalizer.apply(piece, take_normalized); });
}

bool Pipeline::can_cut(std::string_view text, std::size_t at) const {
  if (at == 0 || at >= text.size() || is_continuation(text[at])) return false;
  const std::string_view left = last_character(text.substr(0, at));
  const std::string_view right = first_character(text.substr(at));
  const std::string_view rest = text.substr(at + right.size());
  // A letter or a number stops an added token that swallows spaces, and ends a word in the known patterns.
  if (rest.empty() || !(is_letter(left) || is_number(left)) || raw_tokens.may_reach(left, right))
    return false;

  const std::optional<std::string> normal_right = normalizer.image_of(right, first_character(rest));
  if (!normal_right || normalizer.image_of(left, right) != left) return false;
  if (normalized_tokens.may_reach(left, *normal_right)) return false;

  const Seam seam = pre_tokenizer.seam(left, *normal_right);
  return seam.kind == Seam::Kind::between_words ||
         (seam.kind == Seam::Kind::inside_word && model.always_separates(left, seam.right));
}

std::int64_t Pipeline::size() const { return std::max(model.vocabulary().id_limit(), added.id_limit()); }

bool Pipeline::is_special(std::int64_t id) const {
  const auto found = added_by_id.find(id);
  return found != added_by_id.end() && found->second.special;
}

std::optional<std::string_view> Pipeline::token(std::int64_t id) const {
  const auto found = added_by_id.find(id);
  return found != added_by_id.end() ? found->second.text : model.vocabulary().token(id);
}

}  // namespace halftape::tokenizing
