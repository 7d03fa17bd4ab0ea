#include <halftape/config/config.h>

#include <functional>

#include "config/nearest.h"
#include "config/refuse.h"
#include "config/resolver.h"
#include "config/yaml.h"
#include "core/text.h"

// An edit copies the nodes on the way to what it changes, and shares the rest.

namespace halftape::config {
namespace {

using Change = std::function<NodePointer(const NodePointer& old)>;

NodePointer with_strictness(const NodePointer& node, bool strict) {
  if (!node || !node->has_children()) return node;
  Node copy = *node;
  copy.strict = strict;
  for (auto& [key, child] : copy.children) child = with_strictness(child, strict);
  return share(std::move(copy));
}

/// What comes under a map in struct mode is in struct mode too.
NodePointer adopted_by(const Node& parent, const NodePointer& node) {
  return parent.strict ? with_strictness(node, true) : node;
}

/// Applies `change` at `path`, of which the first `depth` keys lead to `node`. Missing maps are made.
NodePointer edit(const NodePointer& node, const Keys& path, std::size_t depth, bool may_add,
                 const Change& change) {
  if (depth == path.size()) return change(node);
  Node copy = node && node->kind != Node::Kind::null ? *node : Node{.kind = Node::Kind::map};
  const Keys here(path.begin(), path.begin() + depth + 1);
  const NodePointer old = copy.child(path[depth]);
  check(old || copy.kind == Node::Kind::map, join_path(here),
        copy.kind == Node::Kind::list ? ": the list has no such item" : ": what should hold it is not a map");
  check(path[depth] != merge_key, join_path(here), ": YAML keeps the key ", merge_key, " for merging maps");
  if (!old && copy.strict && !may_add) refuse_unknown_key(copy, nullptr, here);
  const NodePointer changed = edit(old, path, depth + 1, may_add, change);
  copy.put(path[depth], old && old->has_children() ? changed : adopted_by(copy, changed));
  return share(std::move(copy));
}

NodePointer merged(const NodePointer& base, const NodePointer& other, Keys path) {
  if (base && base->kind != Node::Kind::null && other->is_missing()) return base;
  if (!base || base->kind != Node::Kind::map) return other;
  if (other->kind != Node::Kind::map) return adopted_by(*base, other);
  Node copy = *base;
  if (other->source) copy.source = other->source;
  path.emplace_back();
  for (const std::string& key : other->keys) {
    path.back() = key;
    const NodePointer old = base->child(key);
    if (!old && base->strict) refuse_unknown_key(*base, other.get(), path);
    const NodePointer value = merged(old, other->child(key), path);
    copy.put(key, old && old->kind == Node::Kind::map ? value : adopted_by(*base, value));
  }
  return share(std::move(copy));
}

bool has_comment(std::string_view text) {
  return text.starts_with('#') || text.find(" #") != std::string_view::npos ||
         text.find("\t#") != std::string_view::npos;
}

}  // namespace

Config::Path Config::place_of(std::string_view path) const {
  Keys keys = split_path(path);
  if (keys.empty()) return path_;
  const std::string last = keys.back();
  keys.pop_back();
  Keys place = Resolver().descend(*this, keys).path_;
  place.push_back(last);
  return place;
}

void Config::replace(NodePointer root) {
  const std::string limit = limit_passed(*root);
  if (!limit.empty()) refuse_at(*this, "after this change, ", root->depth > max_depth ? "it " : "", limit);
  root_ = std::move(root);
  node_ = root_;
  // Through an interpolation, a part can remove what holds it.
  for (const std::string& key : path_) node_ = node_ ? node_->child(key) : nullptr;
}

void Config::set_struct(bool strict, std::string_view path) & {
  check(contains(path), "set_struct: there is no key '", path, "'");
  const Keys place = (*this)[path].path_;
  const auto change = [&](const NodePointer& old) { return with_strictness(old, strict); };
  replace(edit(root_, place, 0, false, change));
}

void Config::set(std::string_view path, const Config& value) & {
  const NodePointer node = value.detached();
  replace(edit(root_, place_of(path), 0, false,
               [&](const NodePointer& old) { return old ? adopted_by(*old, node) : node; }));
}

void Config::merge(const Config& other) & {
  if (other.is_null()) return;
  const NodePointer node = other.detached();
  replace(edit(root_, path_, 0, false, [&](const NodePointer& old) { return merged(old, node, path_); }));
}

void Config::apply_override(std::string_view assignment) & {
  const std::size_t signs = std::min(assignment.find_first_not_of("+~"), assignment.size());
  const std::size_t equals = assignment.find('=');
  const std::string_view action = assignment.substr(0, signs);
  const std::string_view key = assignment.substr(signs, equals - signs);
  const std::string name =
      concat("the override '", assignment.substr(assignment.starts_with("++") ? 2 : 0), '\'');
  const bool assigns = equals != std::string_view::npos;
  check(!split_path(key).empty() &&
            (assigns ? action.empty() || action == "+" || action == "++" : action == "~"),
        name, ": expected key=value, +key=value, ++key=value or ~key");
  if (!contains(key) && !action.starts_with('+'))
    fail(name, ": there is no key '", key, '\'', node_ ? suggest_path(*node_, key) : "",
         assigns ? concat("; to add it, write +", assignment) : "");
  check(action != "+" || !contains(key), name, ": '", key, "' is there already; to change it, drop the +");

  const Keys path = place_of(key);
  const std::string_view text = assigns ? assignment.substr(equals + 1) : "";
  // An empty shell variable, and text that YAML would cut at a comment, are unlikely to be meant.
  check(!assigns || !text.empty(), name, ": it has no value; for none, write null");
  check(!has_comment(text) || text.find_first_of("'\"") == 0, name, ": put a value with # in quotes");
  const NodePointer value = assigns ? parse_yaml(text, name) : nullptr;
  const auto change = [&](const NodePointer& old) {
    if (!value || !old) return NodePointer(value);
    return action.empty() ? merged(old, value, path)
                          : adopted_by(*old, merged(with_strictness(old, false), value, path));
  };
  replace(edit(root_, path, 0, true, change));
}

}  // namespace halftape::config
