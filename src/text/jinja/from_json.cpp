#include <nlohmann/json.hpp>

#include "text/jinja/budget.h"
#include "text/jinja/template.h"

namespace halftape::jinja {
namespace {

struct JsonReader {
  Value string(std::string_view text) const { return origin ? Text(text, *origin) : Text(text); }

  Value read(const nlohmann::ordered_json& json, int depth) const {
    check(depth <= max_nesting / 2, name, " nests more than ", max_nesting / 2, " deep");
    if (json.is_null()) return None{};
    if (json.is_boolean()) return json.get<bool>();
    if (json.is_string()) return string(json.get_ref<const std::string&>());
    if (json.is_number_float()) return json.get<double>();
    if (json.is_number()) {
      const auto integer = json.get<std::int64_t>();
      check(integer >= 0 || !json.is_number_unsigned(), name,
            " holds an integer that does not fit in 64 bits");
      return integer;
    }
    if (json.is_array()) {
      Values items;
      for (const auto& item : json) items.push_back(read(item, depth + 1));
      return Value::list_of(std::move(items));
    }
    Entries entries;
    for (auto entry = json.begin(); entry != json.end(); ++entry)
      entries.emplace_back(string(entry.key()), read(*entry, depth + 1));
    return Value::dict_of(std::move(entries));
  }

  std::optional<Origin> origin;
  std::string_view name;
};

}  // namespace

Value from_json(std::string_view json, std::optional<Origin> origin, std::string_view name) {
  const auto parsed = nlohmann::ordered_json::parse(json, nullptr, false);
  check(!parsed.is_discarded(), name, " is not valid JSON");
  return JsonReader{origin, name}.read(parsed, 0);
}

}  // namespace halftape::jinja
