#include "config/node.h"

#include <halftape/config/config.h>

#include <algorithm>

#include "core/text.h"

namespace halftape::config {

NodePointer Node::child(const std::string& key) const {
  const auto found = children.find(key);
  return found != children.end() ? found->second : nullptr;
}

void Node::put(const std::string& key, NodePointer value) {
  if (value) {
    if (children.insert_or_assign(key, std::move(value)).second) keys.push_back(key);
  } else if (children.erase(key) > 0) {
    auto position = std::ranges::find(keys, key);
    // A list's later items move up.
    for (; kind == Kind::list && position + 1 != keys.end(); ++position)
      children[*position] = children.extract(position[1]).mapped();
    keys.erase(position);
  }
}

NodePointer share(Node node) {
  node.depth = node.has_children() ? 1 : 0;
  node.path_bytes = 0;
  for (const auto& [key, child] : node.children) {
    node.depth = std::max(node.depth, child->depth + 1);
    node.path_bytes =
        std::max(node.path_bytes, child->path_bytes + (node.kind == Node::Kind::map ? key.size() : 0));
  }
  return std::make_shared<const Node>(std::move(node));
}

std::string limit_passed(const Node& node, std::size_t depth_above, std::size_t path_bytes_above) {
  if (depth_above + node.depth > max_depth) return concat("nests more than ", max_depth, " deep");
  if (path_bytes_above + node.path_bytes > max_path_bytes)
    return concat("a path is longer than ", max_path_bytes, " bytes");
  return {};
}

Keys split_path(std::string_view path) {
  Keys keys;
  for (std::size_t start = 0; start < path.size();) {
    const std::size_t end = std::min(path.find_first_of(".[]", start), path.size());
    if (end > start) keys.emplace_back(path.substr(start, end - start));
    check(keys.size() <= max_depth, "config: a path has more than ", max_depth, " keys");
    start = end + 1;
  }
  return keys;
}

std::string join_path(const Keys& keys) {
  std::string path;
  for (const std::string& key : keys) path += (path.empty() ? "" : ".") + key;
  return path;
}

std::string describe_place(const Node* node, const Keys& path) {
  const std::string source = node != nullptr && node->source ? *node->source : "";
  if (path.empty()) return source.empty() ? "the config" : source;
  return concat(source, source.empty() ? "" : ": ", join_path(path));
}

void refuse_unknown_key(const Node& map, const Node* origin, const Keys& path) {
  throw ConfigError(
      concat(describe_place(origin, path), ": unknown key; the known ones are ", listing(map.keys, 32)));
}

}  // namespace halftape::config
