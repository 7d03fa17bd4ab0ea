#include "config/nearest.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/text.h"

namespace halftape::config {
namespace {

/// A part of the name that other trainers use, and ours.
constexpr std::array<std::pair<std::string_view, std::string_view>, 22> other_names{
    {{"learning-rate", "lr"}, {"accum", "accumulate"},
     {"block-size", "seq"},   {"context", "seq"},
     {"max-len", "seq"},      {"sequence", "seq"},
     {"iter", "steps"},       {"epoch", "steps"},
     {"output", "out"},       {"dtype", "precision"},
     {"bf16", "precision"},   {"fp16", "precision"},
     {"grad-norm", "clip"},   {"clip", "max-grad-norm"},
     {"dataset", "data"},     {"n-layer", "layers"},
     {"n-head", "heads"},     {"n-embd", "width"},
     {"hidden", "width"},     {"checkpointing", "recompute"},
     {"memory", "budget"},    {"gpu", "device"}}};

/// Longer names are cut, so that comparing them stays quick.
std::string plain_spelling(std::string_view name) {
  std::string plain = lower_case(name.substr(0, 64));
  std::ranges::replace(plain, '_', '-');
  return plain.erase(0, plain.find_first_not_of('-'));
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i)
      diagonal = std::exchange(
          row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == b[i - 1] ? 0 : 1)}));
  }
  return row.back();
}

constexpr double close_enough = 0.41;

/// From 0, for the same name, to 1.
double unlikeness(std::string_view typed_name, std::string_view real_name) {
  const std::string typed = plain_spelling(typed_name);
  const std::string real = plain_spelling(real_name);
  const double spelling = static_cast<double>(edit_distance(typed, real)) /
                          static_cast<double>(std::max({typed.size(), real.size(), std::size_t{1}}));
  const bool renamed = std::ranges::any_of(other_names, [&](const auto& pair) {
    return pair.second == real && typed.find(pair.first) != std::string::npos;
  });
  const bool part = concat('-', typed, '-').find(concat('-', real, '-')) != std::string::npos ||
                    (typed.size() > 1 && real.starts_with(typed));
  return spelling * (renamed ? 0.2 : part ? 0.3 : 1);
}

void list_paths(const Node& node, const std::string& prefix, std::vector<std::string>& paths) {
  constexpr std::size_t most_paths = 2000;
  for (const std::string& key : node.kind == Node::Kind::map ? node.keys : Keys()) {
    if (paths.size() == most_paths) return;
    paths.push_back(prefix + key);
    list_paths(*node.child(key), concat(prefix, key, '.'), paths);
  }
}

std::string_view last_key(std::string_view path) { return path.substr(path.rfind('.') + 1); }

}  // namespace

std::string nearest_name(std::string_view typed, const std::vector<std::string>& names) {
  const auto nearest =
      std::ranges::min_element(names, {}, [&](const std::string& name) { return unlikeness(typed, name); });
  return nearest != names.end() ? *nearest : "";
}

std::string suggest_path(const Node& root, std::string_view typed) {
  std::vector<std::string> paths;
  list_paths(root, "", paths);
  // Of several keys with the name that was typed alone, the first is the likeliest.
  const bool has_section = typed.find('.') != std::string_view::npos;
  const auto score = [&](const std::string& path) {
    return std::pair(unlikeness(last_key(typed), last_key(path)), has_section ? unlikeness(typed, path) : 0);
  };
  const auto nearest = std::ranges::min_element(paths, {}, score);
  return nearest != paths.end() && score(*nearest).first < close_enough
             ? concat(" (did you mean ", *nearest, "?)")
             : "";
}

}  // namespace halftape::config
