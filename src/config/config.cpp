#include <halftape/config/config.h>

#include <array>
#include <cmath>

#include "config/refuse.h"
#include "config/resolver.h"
#include "config/yaml.h"
#include "core/text.h"
#include "io/file.h"

// Making and reading configs. Changing them is in edit.cpp.

namespace halftape::config {
namespace {

/// YAML's spelling of a number, as `from_chars` wants it.
std::string bare_number(std::string text) {
  if (!text.starts_with('_')) std::erase(text, '_');
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  const std::string word = lower_case(text);
  if (word == ".inf" || word == "-.inf" || word == ".nan") std::erase(text, '.');
  return text;
}

std::string spell(double value) {
  if (!std::isfinite(value)) return std::isnan(value) ? ".nan" : value > 0 ? ".inf" : "-.inf";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

}  // namespace

Config::Config(NodePointer root) : root_(std::move(root)), node_(root_) {}
Config::Config() : Config(share({.kind = Node::Kind::map})) {}
Config::Config(std::nullopt_t) : Config(share({})) {}
Config::Config(double value) : Config(plain(spell(value))) {}
Config::Config(const std::string& text)
    : Config(share({.kind = Node::Kind::scalar, .text = text, .quoted = true, .literal = true})) {}

Config Config::plain(std::string text) {
  return Config(share({.kind = Node::Kind::scalar, .text = std::move(text)}));
}

Config Config::list(const std::vector<Config>& items) {
  Node node{.kind = Node::Kind::list};
  for (const Config& item : items) node.put(std::to_string(node.keys.size()), item.detached());
  return Config(share(std::move(node)));
}

NodePointer Config::detached() const { return path_.empty() ? node_ : resolved().node_; }

Config Config::parse(std::string_view yaml, const std::string& name) {
  return Config(parse_yaml(yaml, name));
}

Config Config::load(const std::filesystem::path& file) {
  Config config = parse(io::read_file(file, max_text_bytes), concat(file));
  if (config.is_null()) return {};
  if (!config.node_->has_children()) config.refuse("keys and values");
  return config;
}

bool Config::is_null() const { return !node_ || node_->kind == Node::Kind::null; }
bool Config::is_map() const { return node_ && node_->kind == Node::Kind::map; }
bool Config::is_list() const { return node_ && node_->kind == Node::Kind::list; }
std::vector<std::string> Config::keys() const { return node_ ? node_->keys : Keys(); }

std::string Config::where(const std::string& key) const {
  Keys path = path_;
  if (!key.empty()) path.push_back(key);
  const NodePointer child = node_ ? node_->child(key) : nullptr;
  return describe_place((child ? child : node_ ? node_ : root_).get(), path);
}

std::vector<Config> Config::values() const {
  Resolver resolver;
  std::vector<Config> children;
  for (const std::string& key : keys()) children.push_back(resolver.descend(*this, {key}));
  return children;
}

bool Config::contains(std::string_view path) const {
  Keys keys = split_path(path);
  if (keys.empty()) return node_ != nullptr;
  const std::string last = keys.back();
  keys.pop_back();
  const NodePointer parent = Resolver().descend(*this, keys).node_;
  return parent && parent->child(last);
}

Config Config::operator[](std::string_view path) const {
  Resolver resolver;
  Config part = *this;
  for (const std::string& key : split_path(path)) {
    const NodePointer parent = part.node_;
    if (parent && parent->kind == Node::Kind::scalar) part.refuse(concat("a map with the key '", key, "'"));
    part = resolver.descend(std::move(part), {key});
    if (!part.node_ && parent && parent->strict) refuse_unknown_key(*parent, parent.get(), part.path_);
  }
  return part;
}

void Config::refuse(const std::string& expected) const {
  if (node_ && node_->is_missing()) refuse_at(*this, "a value is required here");
  if (!node_) refuse_at(*this, "expected ", expected, ", but there is no such key");
  const std::string found = is_null()   ? "null"
                            : is_map()  ? "a map"
                            : is_list() ? "a list"
                                        : concat('\'', node_->text.substr(0, 80), '\'');
  refuse_at(*this, "expected ", expected, ", got ", found);
}

bool Config::as_bool() const {
  const std::optional<bool> value = node_ ? parse_switch(node_->text) : std::nullopt;
  if (!value) refuse("true or false");
  return *value;
}

std::int64_t Config::as_integer(std::int64_t least, std::int64_t most) const {
  const std::string text = node_ ? bare_number(node_->text) : "";
  std::optional<std::int64_t> value = parse_number<std::int64_t>(text);
  // 1e4 is whole, and below 2^53 it is exact.
  const std::optional<double> real = parse_number<double>(text);
  if (!value && real && std::abs(*real) < 0x1p53 && *real == std::trunc(*real))
    value = static_cast<std::int64_t>(*real);
  if (!value) refuse("a whole number");
  if (*value < least || *value > most) refuse(concat("a whole number from ", least, " to ", most));
  return *value;
}

double Config::as_real() const {
  const std::optional<double> value = node_ ? parse_number<double>(bare_number(node_->text)) : std::nullopt;
  if (!value) refuse("a number");
  return *value;
}

std::string Config::as_text() const {
  if (!node_ || node_->kind != Node::Kind::scalar || node_->is_missing()) refuse("text");
  return node_->text;
}

std::vector<Config> Config::list_items() const {
  if (!is_list()) refuse("a list");
  return values();
}

Config Config::resolved() const { return Config(Resolver().expand(*this, false)); }

std::vector<std::string> Config::interpolated_paths() const {
  std::vector<std::string> paths;
  Resolver::list_references(*this, paths);
  return paths;
}

std::string Config::to_yaml() const { return emit_yaml(node_ ? *node_ : Node()); }

}  // namespace halftape::config
