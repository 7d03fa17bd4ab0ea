#pragma once

#include "io/file.h"

namespace halftape::io {

struct TokenFile {
  std::shared_ptr<const std::byte> tokens;
  std::int64_t count = 0;
  int token_bytes = 2;
};

/// Maps llm.c's format, known by its header, or else nanoGPT's bare 16-bit tokens.
TokenFile map_token_file(const Path& path);

}  // namespace halftape::io
