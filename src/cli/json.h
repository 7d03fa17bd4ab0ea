#pragma once

#include <halftape/memory.h>
#include <halftape/train/records.h>

#include <nlohmann/json.hpp>
#include <optional>

namespace halftape::cli {

using Json = nlohmann::ordered_json;

/// A byte-level model can emit broken UTF-8, which becomes U+FFFD.
inline std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// A model can emit control codes, which a terminal must not obey.
inline std::string printable(std::string bytes) {
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const auto byte = static_cast<unsigned char>(bytes[i]);
    const bool c0 = (byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7F;
    const bool c1 = byte == 0xC2 && (static_cast<unsigned char>(bytes[i + 1]) & 0xE0) == 0x80;
    if (c0 || c1) bytes[i] = '\xFF';
  }
  return Json::parse(dump(bytes)).get<std::string>();
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json json_of(const train::PackingReport& report) {
  return {{"count", report.records},
          {"cut", report.cut},
          {"nothing_to_learn", report.nothing_to_learn},
          {"tokens", report.tokens},
          {"learnt_tokens", report.learnt_tokens}};
}

inline Json by_category(const MemoryBreakdown& breakdown) {
  Json json;
  for (const MemoryCategory category : memory_categories)
    json[std::string(to_string(category))] = breakdown[category];
  return json;
}

}  // namespace halftape::cli
