#include "text/character_classes.h"

#include "text/pattern.h"

namespace halftape::tokenizing {

bool is_letter(std::string_view character) {
  static const Pattern pattern = Pattern::trusted(R"(\p{L})");
  return pattern.is_found_in(character);
}

bool is_number(std::string_view character) {
  static const Pattern pattern = Pattern::trusted(R"(\p{N})");
  return pattern.is_found_in(character);
}

bool is_white_space(std::string_view character) {
  static const Pattern pattern = Pattern::trusted(R"(\s)");
  return pattern.is_found_in(character);
}

bool is_word_character(std::string_view character) {
  // The code points are the two joiners, and the enclosed letters, which are alphabetic symbols.
  static const Pattern pattern =
      Pattern::trusted(R"([\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200C}\x{200D}\x{24B6}-\x{24E9})"
                       R"(\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189}])");
  return pattern.is_found_in(character);
}

}  // namespace halftape::tokenizing
