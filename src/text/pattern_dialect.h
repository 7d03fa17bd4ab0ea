#pragma once

#include <string>
#include <string_view>

namespace halftape::tokenizing {

/// Tokenizer files hold Oniguruma's patterns. This gives the same pattern for PCRE2, and refuses by name any
/// construct that the two may read differently.
std::string in_pcre2_dialect(std::string_view pattern);

}  // namespace halftape::tokenizing
