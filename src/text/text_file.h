#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "io/file.h"
#include "text/pipeline.h"

namespace halftape::tokenizing {

/// The most text that is held while there is no place to cut it.
inline constexpr std::size_t max_uncut_bytes = std::size_t{64} << 20;

/// Encodes a file, frame and all, as it is read in blocks of at least 4 bytes.
void encode_text_file(const Pipeline& pipeline, const io::Path& path,
                      const std::function<void(std::span<const std::int64_t>)>& take,
                      std::size_t block_bytes = 64 << 10);

}  // namespace halftape::tokenizing
