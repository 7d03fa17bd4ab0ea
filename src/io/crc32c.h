#pragma once

#include <cstdint>
#include <string_view>

namespace halftape::io {

/// Castagnoli's CRC. To continue one, pass that of the bytes before.
std::uint32_t crc32c(std::string_view bytes, std::uint32_t before = 0);

}  // namespace halftape::io
