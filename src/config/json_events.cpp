#include "config/json_events.h"

#include <yaml-cpp/mark.h>

#include <algorithm>
#include <sstream>

#include "io/json.h"

namespace halftape::config {
namespace {

class JsonEvents final : public nlohmann::json_sax<io::Json> {
 public:
  JsonEvents(const std::string& text, YAML::EventHandler& handler)
      : text_(text), stream_(text), handler_(handler) {}

  void run() { io::Json::sax_parse(stream_, this); }

  bool null() override { return handler_.OnNull(here(), YAML::NullAnchor), true; }
  bool boolean(bool value) override { return scalar(plain_tag, value ? "true" : "false"); }
  bool number_integer(number_integer_t) override { return number(); }
  bool number_unsigned(number_unsigned_t) override { return number(); }
  bool number_float(number_float_t, const string_t&) override { return number(); }
  bool string(string_t& value) override { return scalar(quoted_tag, value); }
  bool key(string_t& name) override { return scalar(quoted_tag, name); }
  bool binary(binary_t&) override { return false; }
  bool parse_error(std::size_t, const std::string&, const io::Json::exception&) override { return false; }

  bool start_object(std::size_t) override {
    handler_.OnMapStart(here(), plain_tag, YAML::NullAnchor, YAML::EmitterStyle::Flow);
    return true;
  }
  bool start_array(std::size_t) override {
    handler_.OnSequenceStart(here(), plain_tag, YAML::NullAnchor, YAML::EmitterStyle::Flow);
    return true;
  }
  bool end_object() override { return handler_.OnMapEnd(), true; }
  bool end_array() override { return handler_.OnSequenceEnd(), true; }

 private:
  static constexpr const char* plain_tag = "?";
  static constexpr const char* quoted_tag = "!";

  /// Of the last byte that the parser has read.
  const YAML::Mark& here() {
    const auto last = static_cast<int>(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in)) - 1;
    mark_.line += static_cast<int>(std::count(text_.begin() + mark_.pos, text_.begin() + last, '\n'));
    mark_.pos = last;
    return mark_;
  }

  bool scalar(const char* tag, const std::string& value) {
    handler_.OnScalar(here(), tag, YAML::NullAnchor, value);
    return true;
  }

  /// As it was written. The parser's own copy has the C locale's decimal point.
  bool number() {
    const std::size_t last = text_.find_last_of("0123456789", here().pos);
    const std::size_t first = text_.find_last_not_of("0123456789+-.eE", last) + 1;
    return scalar(plain_tag, text_.substr(first, last + 1 - first));
  }

  const std::string& text_;
  std::istringstream stream_;
  YAML::EventHandler& handler_;
  YAML::Mark mark_;
};

}  // namespace

bool replay_json(const std::string& text, YAML::EventHandler& handler) {
  if (!io::Json::accept(text)) return false;
  JsonEvents(text, handler).run();
  return true;
}

}  // namespace halftape::config
