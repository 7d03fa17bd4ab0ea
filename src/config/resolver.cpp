#include "config/resolver.h"

#include <algorithm>

#include "config/refuse.h"
#include "core/check.h"

namespace halftape::config {
namespace {

/// Text, then the path between `${` and `}` if one follows.
struct Piece {
  std::string text;
  std::optional<std::string_view> reference;
};

std::size_t backslashes_at_end(std::string_view text) {
  return text.size() - (text.find_last_not_of('\\') + 1);
}

/// As in OmegaConf, a backslash before `${` escapes it, and two stand for one.
Piece take_piece(std::string_view& rest, const Config& part) {
  const std::size_t start = rest.find("${");
  if (start == std::string_view::npos) return {std::string(std::exchange(rest, {})), {}};
  const std::size_t backslashes = backslashes_at_end(rest.substr(0, start));
  const std::string text(rest.substr(0, start - (backslashes + 1) / 2));
  rest.remove_prefix(start + 2);
  if (backslashes % 2 == 1) return {text + "${", {}};

  const std::size_t end = rest.find('}');
  if (end == std::string_view::npos) refuse_at(part, "an interpolation has no closing }");
  if (end > max_path_bytes) refuse_at(part, "an interpolation is longer than ", max_path_bytes, " bytes");
  std::string_view reference = rest.substr(0, end);
  rest.remove_prefix(end + 1);
  if (reference.find_first_of(":$") != std::string_view::npos)
    refuse_at(part, "${", reference, "} is not a plain path; resolvers and nesting are not supported");
  reference.remove_prefix(std::min(reference.find_first_not_of(' '), reference.size()));
  return {text, reference.substr(0, reference.find_last_not_of(' ') + 1)};
}

/// Marks a place as being worked on until the end of the scope. Coming back to it is a cycle.
class Visit {
 public:
  Visit(std::vector<Keys>& open, const Keys& path, const Config& part) : open_(open) {
    if (std::ranges::find(open, path) != open.end()) {
      refuse_at(part, "interpolations lead from here back to here, by way of '", join_path(open.back()), "'");
    }
    if (open.size() > max_depth) refuse_at(part, "interpolations nest more than ", max_depth, " deep");
    open.push_back(path);
  }
  ~Visit() { open_.pop_back(); }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

 private:
  std::vector<Keys>& open_;
};

}  // namespace

std::string escape_interpolations(std::string_view text) {
  std::string escaped;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) == "${") escaped.append(backslashes_at_end(text.substr(0, i)) + 1, '\\');
    escaped += text[i];
  }
  return escaped;
}

void Resolver::spend(const Config& part, std::size_t nodes) {
  spent_ += nodes;
  if (spent_ > max_nodes) refuse_at(part, "interpolations expand to more than ", max_nodes, " values");
}

Keys Resolver::path_named(const Config& from, std::string_view reference) {
  // Each leading dot goes up one level.
  const std::size_t dots = std::min(reference.find_first_not_of('.'), reference.size());
  if (dots > from.path_.size()) refuse_at(from, "${", reference, "} leads out of the config");
  Keys path(from.path_.begin(), dots > 0 ? from.path_.end() - dots : from.path_.begin());
  std::ranges::move(split_path(reference), std::back_inserter(path));
  return path;
}

void Resolver::list_references(const Config& part, std::vector<std::string>& paths) {
  if (!part.node_) return;
  for (std::string_view rest = part.node_->text; !rest.empty() && !part.node_->literal;) {
    if (const auto reference = take_piece(rest, part).reference)
      paths.push_back(join_path(path_named(part, *reference)));
    if (paths.size() > max_nodes) refuse_at(part, "there are more than ", max_nodes, " interpolations");
  }
  for (const std::string& key : part.node_->keys) {
    Config child = part;
    child.path_.push_back(key);
    child.node_ = part.node_->child(key);
    list_references(child, paths);
  }
}

Config Resolver::look_up(const Config& from, std::string_view reference) {
  const Keys path = path_named(from, reference);
  spend(from, 1);
  Config found = descend(Config(from.root_), path);
  if (!found.node_ || path.empty()) refuse_at(from, "${", reference, "} names no key");
  return found;
}

Config Resolver::follow(Config part) {
  const NodePointer node = part.node_;
  if (!node) return part;
  spend(part, node->text.size() / 64);
  if (node->literal || node->text.find("${") == std::string::npos) return part;

  const Visit visit(following_, part.path_, part);
  Node spelt = *node;
  spelt.text.clear();
  spelt.literal = spelt.quoted = true;
  for (std::string_view rest = node->text; !rest.empty();) {
    const bool is_first = rest.size() == node->text.size();
    Piece piece = take_piece(rest, part);
    if (piece.reference) {
      Config target = look_up(part, *piece.reference);
      if (is_first && piece.text.empty() && rest.empty()) return target;
      if (target.node_->kind != Node::Kind::scalar)
        refuse_at(part, "${", *piece.reference, "} is inside text, so it must name a scalar");
      piece.text += target.as<std::string>();
    }
    spend(part, piece.text.size() / 64);
    spelt.text += piece.text;
  }
  part.node_ = share(std::move(spelt));
  return part;
}

Config Resolver::descend(Config part, const Keys& path) {
  for (const std::string& key : path) {
    part.path_.push_back(key);
    part.node_ = part.node_ ? part.node_->child(key) : nullptr;
    part = follow(std::move(part));
  }
  return part;
}

NodePointer Resolver::expand(const Config& part, bool allow_missing) {
  if (!part.node_) return share({});
  if (part.node_->is_missing() && !allow_missing) refuse_at(part, "a value is required here");
  spend(part, 1);
  if (!part.node_->has_children()) return part.node_;
  const Visit visit(expanding_, part.path_, part);
  Node copy = *part.node_;
  for (auto& [key, child] : copy.children) {
    spend(part, key.size() / 64);
    child = expand(descend(part, {key}), allow_missing);
  }
  return share(std::move(copy));
}

}  // namespace halftape::config
