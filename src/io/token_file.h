#pragma once

#include "io/file.h"

namespace halftape::io {

struct TokenFile {
  std::shared_ptr<const std::byte> tokens;
  std::int64_t count = 0;
  int token_bytes = 2;
  bool is_signed = false;
};

/// Maps NumPy's or llm.c's format, known by their headers, or else nanoGPT's bare 16-bit tokens.
TokenFile map_token_file(const Path& path);
/// Whether its header or its name says so.
bool is_token_file(const Path& path);
/// Throws if its first bytes show an archive, or another format that is neither text nor tokens.
void refuse_foreign_format(const File& file);

}  // namespace halftape::io
