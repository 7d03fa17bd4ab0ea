#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace halftape::config {

inline constexpr std::size_t max_text_bytes = std::size_t{1} << 20;
inline constexpr std::size_t max_depth = 64;
/// Of a key with those above it, and of what an interpolation names.
inline constexpr std::size_t max_path_bytes = 1024;
/// Counted with every alias and interpolation expanded.
inline constexpr std::size_t max_nodes = 100000;

struct Node;
using NodePointer = std::shared_ptr<const Node>;
using Keys = std::vector<std::string>;

/// Once made, a node never changes. So aliases and copies of a config share their nodes.
struct Node {
  enum class Kind { null, scalar, list, map };

  bool has_children() const { return kind == Kind::list || kind == Kind::map; }
  bool is_missing() const { return text == "?\?\?" && !literal; }
  /// Null if there is none.
  NodePointer child(const std::string& key) const;
  /// Adds or replaces a child; null removes it.
  void put(const std::string& key, NodePointer value);

  Kind kind = Kind::null;
  std::string text = {};
  /// Quoted text stays text when it is written out again, whatever it looks like.
  bool quoted = false;
  /// Text in which `${` means nothing.
  bool literal = false;
  bool strict = false;
  /// The file that it came from.
  std::shared_ptr<const std::string> source = {};
  /// In order. A list's are "0", "1" and so on.
  Keys keys = {};
  std::map<std::string, NodePointer> children = {};
  /// The most levels, and the most bytes of maps' keys, on any way down from here. `share` measures them.
  std::size_t depth = 0;
  std::size_t path_bytes = 0;
};

NodePointer share(Node node);
/// The limit that `node` would pass if it stood that far below the root. Empty if there is none.
std::string limit_passed(const Node& node, std::size_t depth_above = 0, std::size_t path_bytes_above = 0);

Keys split_path(std::string_view path);
std::string join_path(const Keys& keys);
/// Such as `"a.yaml": model.width`.
std::string describe_place(const Node* node, const Keys& path);
/// For the last key of `path`, which `map` lacks. `origin` is where it was written, if anywhere.
[[noreturn]] void refuse_unknown_key(const Node& map, const Node* origin, const Keys& path);

}  // namespace halftape::config
