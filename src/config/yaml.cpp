#include "config/yaml.h"

#include <halftape/memory.h>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <array>
#include <optional>
#include <sstream>

#include "config/json_events.h"
#include "config/resolver.h"
#include "core/text.h"

namespace halftape::config {
namespace {

/// Builds nodes from the parser's events, which lets it stop as soon as a limit is passed.
class Builder final : public YAML::EventHandler {
 public:
  explicit Builder(const std::string& name) : source_(std::make_shared<const std::string>(name)) {}
  NodePointer root() const { return root_ ? root_ : share({.source = source_}); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (root_) refuse(mark, "expected one YAML document, but more follows");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(mark, anchor, {share({.source = source_})});
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    check_tag_length(mark, tag);
    if (tag.size() > 1 && !tag.starts_with("tag:yaml.org"))
      refuse(mark, concat("the tag ", tag, " is not supported"));
    const bool quoted = tag == "!" || tag.ends_with(":str");
    add(mark, anchor,
        {share({Node::Kind::scalar, text, quoted, false, false, source_}), 1 + text.size() / 64});
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchors_.contains(anchor)) refuse(mark, "an alias contains itself");
    add(mark, YAML::NullAnchor, anchors_[anchor]);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(mark, tag, anchor, Node::Kind::list);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(mark, tag, anchor, Node::Kind::map);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  /// A finished node, and its size with aliases expanded. Long text counts as a node for each 64 bytes.
  struct Built {
    NodePointer node;
    std::size_t nodes = 1;
  };

  struct Open {
    Node node;
    YAML::Mark mark;
    YAML::anchor_t anchor;
    std::size_t nodes_before;
    /// The key whose value comes next.
    std::optional<std::string> key = {};
  };

  [[noreturn]] void refuse(const YAML::Mark& mark, const std::string& problem) const {
    Keys path;
    for (const Open& outer : open_) {
      if (outer.key || outer.node.kind == Node::Kind::list)
        path.push_back(outer.key.value_or(std::to_string(outer.node.keys.size())));
    }
    throw ConfigError(
        concat(describe_place(root().get(), path), ": ", problem, " (line ", mark.line + 1, ')'));
  }

  void check_room_for(const YAML::Mark& mark, const Node& node) const {
    std::size_t path_bytes = 0;
    for (const Open& outer : open_) path_bytes += outer.key ? outer.key->size() : 0;
    if (const std::string limit = limit_passed(node, open_.size(), path_bytes); !limit.empty())
      refuse(mark, limit);
  }

  /// With a %TAG line, the parser would copy one long prefix for every value.
  void check_tag_length(const YAML::Mark& mark, const std::string& tag) const {
    if (tag.size() > max_path_bytes) refuse(mark, concat("a tag is longer than ", max_path_bytes, " bytes"));
  }

  void open(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor, Node::Kind kind) {
    check_tag_length(mark, tag);
    check_room_for(mark, {.depth = 1});
    open_.push_back({{.kind = kind, .source = source_}, mark, anchor, nodes_});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    if (const NodePointer merged = done.node.child(merge_key)) {
      done.node.put(merge_key, nullptr);
      if (merged->kind != Node::Kind::list) inherit(done, *merged);
      for (const std::string& key : merged->kind == Node::Kind::list ? merged->keys : Keys())
        inherit(done, *merged->child(key));
    }
    const std::size_t inside = nodes_ - done.nodes_before;
    nodes_ = done.nodes_before;
    add(done.mark, done.anchor, {share(std::move(done.node)), inside + 1});
  }

  /// YAML's merge key: the map's own keys win.
  void inherit(Open& map, const Node& base) const {
    if (base.kind != Node::Kind::map) refuse(map.mark, "<< expects a map, or a list of maps");
    for (const std::string& key : base.keys) {
      if (!map.node.child(key)) map.node.put(key, base.child(key));
    }
  }

  void add(const YAML::Mark& mark, YAML::anchor_t anchor, const Built& built) {
    nodes_ += built.nodes;
    if (nodes_ > max_nodes) refuse(mark, concat("expands to more than ", max_nodes, " values"));
    check_room_for(mark, *built.node);
    if (anchor != YAML::NullAnchor) anchors_[anchor] = built;
    if (open_.empty()) {
      root_ = built.node;
      return;
    }
    Open& parent = open_.back();
    if (parent.node.kind == Node::Kind::list) {
      parent.node.put(std::to_string(parent.node.keys.size()), built.node);
    } else if (parent.key) {
      parent.node.put(*std::exchange(parent.key, {}), built.node);
    } else {
      if (built.node->kind != Node::Kind::scalar) refuse(mark, "expected a key to be a name");
      check_room_for(mark, {.path_bytes = built.node->text.size()});
      parent.key = built.node->text;
      if (parent.node.child(*parent.key)) refuse(mark, "the key is given twice");
    }
  }

  std::shared_ptr<const std::string> source_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Built> anchors_;
  std::size_t nodes_ = 0;
  NodePointer root_;
};

/// yaml-cpp would leave these bare, and read them back as a line end, a document's marker or a byte-order
/// mark.
void emit_text(YAML::Emitter& out, const std::string& text, bool quoted) {
  const auto starts = [&](const char* marker) { return text.starts_with(marker); };
  if (quoted || text.find('\r') != std::string::npos ||
      std::ranges::any_of(std::array{"---", "...", "\xFE", "\xFF"}, starts))
    out << YAML::DoubleQuoted;
  out << text;
}

void emit_key(YAML::Emitter& out, const std::string& key) {
  // Without a `?` before it a key may take 1,024 characters, and an escaped byte can take four.
  if (key.size() > 250) out << YAML::LongKey;
  emit_text(out << YAML::Key, key, false);
  out << YAML::Value;
}

void emit(YAML::Emitter& out, const Node& node) {
  if (node.kind == Node::Kind::null) {
    out << YAML::Null;
  } else if (node.kind == Node::Kind::scalar) {
    emit_text(out, node.literal ? escape_interpolations(node.text) : node.text, node.quoted);
  } else {
    const bool is_map = node.kind == Node::Kind::map;
    out << (node.keys.empty() ? YAML::Flow : YAML::Block) << (is_map ? YAML::BeginMap : YAML::BeginSeq);
    for (const std::string& key : node.keys) {
      if (is_map) emit_key(out, key);
      emit(out, *node.child(key));
    }
    out << (is_map ? YAML::EndMap : YAML::EndSeq);
  }
}

NodePointer build_tree(const std::string& text, const std::string& name) {
  Builder builder(name);
  std::istringstream stream(text);
  try {
    YAML::Parser parser(stream);
    if (parser.HandleNextDocument(builder)) parser.HandleNextDocument(builder);
  } catch (const YAML::Exception& error) {
    throw ConfigError(concat(name.empty() ? "the config" : name, " is damaged or not valid: ", error.msg,
                             " (line ", error.mark.line + 1, ')'));
  }
  return builder.root();
}

}  // namespace

NodePointer parse_yaml(std::string_view text, const std::string& name) {
  check(text.size() <= max_text_bytes, name.empty() ? "the config" : name, " is over the limit of ",
        format_bytes(max_text_bytes));
  // yaml-cpp decodes UTF-16 itself.
  if (text.find('\0') != std::string_view::npos) return build_tree(std::string(text), name);
  const std::string lines = with_lf_line_ends(std::string(text));
  if (Builder builder(name); replay_json(lines, builder)) return builder.root();
  // yaml-cpp lets a quotation that is never closed swallow the rest, unless the text ends in mid-line.
  build_tree(lines.substr(0, lines.find_last_not_of(" \t\n") + 1), name);
  return build_tree(lines, name);
}

std::string emit_yaml(const Node& node) {
  YAML::Emitter out;
  emit(out, node);
  return concat(out.c_str(), '\n');
}

}  // namespace halftape::config
