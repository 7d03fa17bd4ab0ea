#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace halftape::jinja {

/// Appends Python's `str(value)`.
void print(const Value& value, Text& out);
Text printed(const Value& value);

/// The arguments of Python's `json.dumps`.
struct JsonStyle {
  bool only_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent = {};
  Text item_separator{", "};
  Text key_separator{": "};
};

Text as_json(const Value& value, const JsonStyle& style);

}  // namespace halftape::jinja
