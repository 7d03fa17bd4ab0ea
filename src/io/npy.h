#pragma once

#include "io/token_file.h"

namespace halftape::io {

bool is_npy(const File& file);
/// An array of little-endian integers, of any shape, row after row.
TokenFile map_npy(const File& file);

}  // namespace halftape::io
