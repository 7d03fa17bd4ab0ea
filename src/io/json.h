#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "io/file.h"

namespace halftape::io {

using Json = nlohmann::json;

inline constexpr std::size_t max_json_bytes = std::size_t{16} << 20;

/// An object, nested at most 32 deep, with no key given twice. `path` is for messages.
Json parse_json(std::string_view text, const Path& path);
inline Json read_json(const Path& path) { return parse_json(read_file(path, max_json_bytes), path); }

/// Indented, with a last line end. Bytes that are not UTF-8 become U+FFFD.
std::string pretty(const Json& json);

}  // namespace halftape::io
