#pragma once

#include <string_view>

#include "text/pipeline.h"

namespace halftape::tokenizing {

inline constexpr std::size_t max_tokenizer_bytes = std::size_t{64} << 20;

/// Reads a `tokenizer.json`. Each error starts with `name`.
Pipeline read_pipeline(std::string_view json, std::string_view name);

}  // namespace halftape::tokenizing
