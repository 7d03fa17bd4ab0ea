#pragma once

#include <string_view>

#include "io/json.h"
#include "text/merges.h"
#include "text/vocabulary.h"

namespace halftape::tokenizing {

/// A `tokenizer.json`. Its two large tables skip the JSON tree, which would take many times the file's size.
struct TokenizerJson {  // NOLINT(bugprone-exception-escape): a JSON tree allocates as it is destroyed.
  /// With `model.vocab` and `model.merges` left empty.
  io::Json settings;
  Vocabulary vocabulary;
  MergeList merges;
};

/// Errors do not name the file.
TokenizerJson parse_tokenizer_json(std::string_view text);

}  // namespace halftape::tokenizing
