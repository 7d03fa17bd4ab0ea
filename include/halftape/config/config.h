#pragma once

#include <halftape/error.h>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::config {

/// A fault at one place in a config. The message starts with that place.
class ConfigError : public Error {
 public:
  using Error::Error;
};

struct Node;

namespace detail {
template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;
}  // namespace detail

/// A tree of maps, lists and scalars in the style of Hydra. It is a value: a change to one copy, or to a part
/// taken from it, leaves the others as they were. A part remembers its place, so `${a.b}` in it still counts
/// from the root and errors give whole paths.
///
/// A path is keys and list positions joined by dots, such as `layers.0.width` or `layers[0].width`.
class Config {
 public:
  /// An empty map.
  Config();
  Config(std::nullopt_t);
  template <std::integral T>
  Config(T value)
      : Config(plain(!std::same_as<T, bool> ? std::to_string(value)
                     : value                ? "true"
                                            : "false")) {}
  Config(double value);
  /// Text that is never interpolated. For `${a.b}`, use `parse`.
  Config(const std::string& text);
  Config(const char* text) : Config(std::string(text)) {}
  template <std::convertible_to<Config> T>
  Config(const std::optional<T>& value) : Config(value ? Config(*value) : Config(std::nullopt)) {}
  template <std::convertible_to<Config> T>
  Config(const std::vector<T>& items) : Config(list({items.begin(), items.end()})) {}

  /// `name` is for messages.
  static Config parse(std::string_view yaml, const std::string& name = "");
  static Config load(const std::filesystem::path& file);

  bool is_null() const;
  bool is_map() const;
  bool is_list() const;
  /// A map's keys in their order, or a list's positions.
  std::vector<std::string> keys() const;
  /// The children, in the order of `keys`.
  std::vector<Config> values() const;
  bool contains(std::string_view path) const;
  /// The file, if any, and the path: what a message about this part, or about one of its keys, should start
  /// with.
  std::string where(const std::string& key = "") const;

  /// Follows interpolations. An unknown key gives null, or in struct mode an error.
  Config operator[](std::string_view path) const;

  /// `bool`, a number, a string or `Config`, or a vector or optional of those. Nothing is rounded to fit.
  template <class T>
  T as() const {
    if constexpr (std::same_as<T, Config>) {
      return *this;
    } else if constexpr (std::same_as<T, bool>) {
      return as_bool();
    } else if constexpr (std::integral<T>) {
      constexpr auto most = std::min<std::uint64_t>(std::numeric_limits<T>::max(), INT64_MAX);
      return static_cast<T>(as_integer(std::numeric_limits<T>::min(), most));
    } else if constexpr (std::floating_point<T>) {
      return static_cast<T>(as_real());
    } else if constexpr (detail::is_a<T, std::optional>) {
      return is_null() ? T() : T(as<typename T::value_type>());
    } else if constexpr (detail::is_a<T, std::vector>) {
      T items;
      for (const Config& item : list_items()) items.push_back(item.as<typename T::value_type>());
      return items;
    } else {
      return T(as_text());
    }
  }

  template <class T>
  T get(std::string_view path) const {
    return (*this)[path].as<T>();
  }

  /// `fallback` stands in for a key that is absent or null, in struct mode too.
  template <class T>
  T get(std::string_view path, T fallback) const {
    return contains(path) ? get<std::optional<T>>(path).value_or(fallback) : fallback;
  }

  /// In struct mode, reading or setting an unknown key is an error. It applies to everything under `path`.
  void set_struct(bool strict, std::string_view path = "") &;
  void set(std::string_view path, const Config& value) &;
  /// Maps are merged key by key and all else is replaced, but `???` replaces only null.
  void merge(const Config& other) &;
  /// As on Hydra's command line: `a.b=1` changes a key, `+a.b=1` adds one, `++a.b=1` does either, and `~a.b`
  /// removes one. The value is YAML.
  void apply_override(std::string_view assignment) &;

  /// A copy that stands alone, with every interpolation replaced by its value.
  Config resolved() const;
  /// The paths, from the root, that the interpolations under this part name.
  std::vector<std::string> interpolated_paths() const;
  /// Interpolations stay as they were written.
  std::string to_yaml() const;

 private:
  using Path = std::vector<std::string>;
  using NodePointer = std::shared_ptr<const Node>;
  friend class Resolver;

  explicit Config(NodePointer root);
  static Config plain(std::string text);
  static Config list(const std::vector<Config>& items);
  /// A part of a config cannot take its interpolations along to another.
  NodePointer detached() const;

  bool as_bool() const;
  std::int64_t as_integer(std::int64_t least, std::int64_t most) const;
  double as_real() const;
  std::string as_text() const;
  std::vector<Config> list_items() const;
  [[noreturn]] void refuse(const std::string& expected) const;

  /// From the root. As in OmegaConf, a path through an interpolation leads into what that names.
  Path place_of(std::string_view path) const;
  /// Stays at the same path, in an edited tree.
  void replace(NodePointer root);

  NodePointer root_;
  Path path_;
  /// Null for a key that is not there.
  NodePointer node_;
};

}  // namespace halftape::config
#pragma GCC visibility pop
