#pragma once

#include <optional>
#include <string>
#include <string_view>

// A byte-level vocabulary spells each byte as one printable character.

namespace halftape::tokenizing {

std::string spell_bytes(std::string_view bytes);

/// Nothing if a character is outside the alphabet, as it may be in an added token.
std::optional<std::string> bytes_spelt_by(std::string_view token);

}  // namespace halftape::tokenizing
