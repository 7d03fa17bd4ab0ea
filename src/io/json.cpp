#include "io/json.h"

#include <set>
#include <vector>

#include "core/check.h"

namespace halftape::io {
namespace {

constexpr std::size_t max_depth = 32;

/// A first pass that builds nothing. The parser's own callback would take quadratic time on a large header.
class Inspector final : public nlohmann::json_sax<Json> {
 public:
  explicit Inspector(const Path& path) : path_(path) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_array(std::size_t size) override { return start_object(size); }
  bool end_array() override { return end_object(); }

  bool start_object(std::size_t) override {
    check(open_.size() < max_depth, path_, ": its JSON nests more than ", max_depth, " deep");
    open_.emplace_back();
    return true;
  }

  bool end_object() override {
    open_.pop_back();
    return true;
  }

  bool key(string_t& name) override {
    check(open_.back().insert(name).second, path_, ": the key '", name, "' is given twice");
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) override {
    fail(path_, " is damaged or cut off: its JSON is not valid at byte ", position);
  }

 private:
  const Path& path_;
  std::vector<std::set<std::string>> open_;
};

}  // namespace

Json parse_json(std::string_view text, const Path& path) {
  Inspector inspector(path);
  Json::sax_parse(text, &inspector);
  Json json = Json::parse(text);
  check(json.is_object(), path, ": expected a JSON object, got ", json.type_name());
  return json;
}

std::string pretty(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace halftape::io
