#pragma once

#include <halftape/memory.h>

#include <nlohmann/json.hpp>
#include <optional>

namespace halftape::cli {

using Json = nlohmann::ordered_json;

/// A byte-level model can emit broken UTF-8, which becomes U+FFFD.
inline std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json by_category(const MemoryBreakdown& breakdown) {
  Json json;
  for (const MemoryCategory category : memory_categories)
    json[std::string(to_string(category))] = breakdown[category];
  return json;
}

}  // namespace halftape::cli
