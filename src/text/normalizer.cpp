#include "text/normalizer.h"

#include "text/nfc.h"

namespace halftape::tokenizing {

void Normalizer::apply(const Piece& piece, const TakePiece& take, std::size_t first_step) const {
  if (first_step == steps.size()) return take(piece);
  Rewrite rewrite(piece);
  if (const auto* prepend = std::get_if<Prepend>(&steps[first_step])) {
    rewrite.prepend(prepend->character);
  } else if (const auto* replace = std::get_if<Replace>(&steps[first_step])) {
    rewrite.replace_all(replace->what, replace->with);
  } else {
    rewrite_as_nfc(piece.text, rewrite);
  }
  apply(rewrite.finish(), take, first_step + 1);
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result;
  apply(Piece{text}, [&](const Piece& piece) { result = piece.text; });
  return result;
}

std::optional<std::string> Normalizer::image_of(std::string_view character, std::string_view next) const {
  for (const auto& step : steps) {
    if (const auto* replace = std::get_if<Replace>(&step)) {
      if (character == replace->what) character = replace->with;
      if (next == replace->what) next = replace->with;
    } else if (std::holds_alternative<Nfc>(step) && !(is_nfc_cluster(character) && is_nfc_cluster(next))) {
      return std::nullopt;
    }
  }
  return std::string(character);
}

}  // namespace halftape::tokenizing
