#pragma once

#include <halftape/config/config.h>

#include "config/node.h"

namespace halftape::config {

/// Text that reads back as itself.
std::string escape_interpolations(std::string_view text);

/// Follows `${path}` for one request, within a budget that ends cycles and explosions.
class Resolver {
 public:
  /// A part that is no interpolation: what `part` names, or the text that it spells, or `part` itself.
  Config follow(Config part);
  /// Follows each step, so a path may lead through an interpolation.
  Config descend(Config part, const Keys& path);
  /// A copy with no interpolation left in it.
  NodePointer expand(const Config& part, bool allow_missing);

  /// Adds the paths that the interpolations in `part` name, without following them.
  static void list_references(const Config& part, std::vector<std::string>& paths);

 private:
  static Keys path_named(const Config& from, std::string_view reference);
  Config look_up(const Config& from, std::string_view reference);
  void spend(const Config& part, std::size_t nodes);

  std::vector<Keys> following_;
  std::vector<Keys> expanding_;
  std::size_t spent_ = 0;
};

}  // namespace halftape::config
