#pragma once

#include <string_view>

// Each takes one character. They ask the pattern library, so that they share its version of Unicode.

namespace halftape::tokenizing {

bool is_letter(std::string_view character);
bool is_number(std::string_view character);
bool is_white_space(std::string_view character);
bool is_word_character(std::string_view character);

}  // namespace halftape::tokenizing
