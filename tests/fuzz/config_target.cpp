#include <halftape/config/config.h>

#include <algorithm>

#include "config/yaml.h"
#include "fuzz/targets.h"

// The input is YAML, and after `\n===\n` an override on each line. A line of `@path` makes the later ones
// apply to that part, and one of `!` turns on struct mode.

namespace halftape::fuzz {
namespace {

using config::Config;
using config::Keys;
using config::Node;

/// Interpolation as the manual describes it, a character at a time. It has no limits and looks for no cycle,
/// so it is only for a config that has resolved.
class PlainResolver {
 public:
  struct Place {
    const Node* node;
    Keys path = {};
    std::string text = {};
  };

  explicit PlainResolver(const Node& root) : root_(root) {}

  Place child(Place place, const std::string& key) const {
    place.node = place.node->children.at(key).get();
    place.path.push_back(key);
    place.text.clear();
    const std::string& raw = place.node->text;
    for (std::size_t i = 0, backslashes = 0; i < raw.size(); ++i) {
      if (raw.compare(i, 2, "${") == 0) {
        place.text.resize(place.text.size() - backslashes + backslashes / 2);
        if (std::exchange(backslashes, 0) % 2 == 0) {
          const std::size_t close = raw.find('}', i);
          Place target = named(place.path, raw.substr(i + 2, close - i - 2));
          if (i == 0 && close + 1 == raw.size()) return target;
          place.text += target.text;
          i = close;
          continue;
        }
      }
      backslashes = raw[i] == '\\' ? backslashes + 1 : 0;
      place.text += raw[i];
    }
    return place;
  }

  void check_same(const Place& place, const Config& resolved) const {
    const Node& node = *place.node;
    require(resolved.is_map() == (node.kind == Node::Kind::map) &&
                resolved.is_null() == (node.kind == Node::Kind::null) && resolved.keys() == node.keys,
            "the resolved tree has the shape that was written");
    if (node.kind == Node::Kind::scalar)
      require(resolved.as<std::string>() == place.text, "a resolved text is the one spelt");
    const std::vector<Config> values = resolved.values();
    for (std::size_t i = 0; i < values.size(); ++i) check_same(child(place, node.keys[i]), values[i]);
  }

 private:
  Place named(Keys path, std::string reference) const {
    while (reference.starts_with(' ')) reference.erase(0, 1);
    while (reference.ends_with(' ')) reference.pop_back();
    if (!reference.starts_with('.')) path.clear();
    for (; reference.starts_with('.'); reference.erase(0, 1)) path.pop_back();
    std::string key;
    for (const char c : reference + '.') {
      if (c != '.' && c != '[' && c != ']')
        key += c;
      else if (!key.empty())
        path.push_back(std::exchange(key, {}));
    }
    Place place{&root_};
    for (const std::string& step : path) place = child(place, step);
    return place;
  }

  const Node& root_;
};

void read_as_each_type(const Config& part) {
  const auto whole = unless_refused([&] { return part.as<std::int64_t>(); });
  const auto real = unless_refused([&] { return part.as<double>(); });
  require(!whole || real == static_cast<double>(*whole), "a whole number is that real number");
  require(!real || !is_accepted([&] { part.as<bool>(); }), "no number is a switch");
}

/// A job saves its config as text, and a resumed run depends on reading the same from it.
void check_written_form(const Config& whole, const std::optional<Config>& resolved) {
  const std::string yaml = whole.to_yaml();
  // Bytes that are not UTF-8 are written as U+FFFD, and aliases may expand past the limits on text.
  if (yaml.find("\xEF\xBF\xBD") != std::string::npos || yaml.size() > config::max_text_bytes / 8) return;
  const config::NodePointer written = config::parse_yaml(yaml, "");
  require(config::emit_yaml(*written) == yaml, "what was written reads back");
  if (resolved) PlainResolver(*written).check_same({written.get()}, *resolved);
}

bool check_config(const Config& whole, bool may_be_written) {
  const std::optional<Config> resolved = unless_refused([&] { return whole.resolved(); });
  const bool listed = is_accepted([&] { whole.interpolated_paths(); });
  if (may_be_written) check_written_form(whole, resolved);
  if (!resolved) return false;
  require(listed && resolved->interpolated_paths().empty(), "resolving leaves no interpolation");
  if (const std::vector<Config> values = resolved->values(); !values.empty()) read_as_each_type(values[0]);
  return true;
}

/// An interpolation may lead anywhere, so what an override does is confirmed only where there is none.
void check_override(Config& part, std::string_view line) {
  const std::string before = part.to_yaml();
  if (!is_accepted([&] { part.apply_override(line); }))
    return require(part.to_yaml() == before, "a refused override changes nothing");
  if (before.find("${") != std::string::npos) return;
  const auto [key, text] = cut_at(line.substr(line.find_first_not_of("+~")), "=");
  if (line.starts_with('~')) return require(part.to_yaml() != before, "~ removes something");
  require(part.contains(key), "the key is there");
  const Config value = Config::parse(text);
  const auto scalar = unless_refused([&] { return value.as<std::string>(); });
  if (scalar && scalar->find("${") == std::string::npos)
    require(part.get<std::string>(key) == *scalar, "the key has the value");
}

/// They are not UTF-8, and yaml-cpp writes them as other characters. It also makes them from damaged UTF-32.
bool may_hold_overlong_forms(std::string_view input) {
  return input.find_first_of("\xC0\xC1\xE0\xF0") != std::string_view::npos ||
         input.find('\0') != std::string_view::npos;
}

}  // namespace

bool try_config(std::string_view input) {
  auto [yaml, lines] = cut_at(input, "\n===\n");
  std::optional<Config> part = unless_refused([text = yaml] { return Config::parse(text); });
  if (!part || !(part->is_map() || part->is_list())) return false;
  bool is_root = true;
  while (!lines.empty()) {
    const std::string_view line = cut_at(lines, "\n").first;
    lines = cut_at(lines, "\n").second;
    if (line == "!")
      is_accepted([&] { part->set_struct(true); });
    else if (line.starts_with('@'))
      is_root &= !is_accepted([&] { part = (*part)[line.substr(1)]; });
    else
      check_override(*part, line);
  }
  if (is_root) return check_config(*part, !may_hold_overlong_forms(input));
  read_as_each_type(*part);
  return is_accepted([&] { part->resolved(); });
}

}  // namespace halftape::fuzz
