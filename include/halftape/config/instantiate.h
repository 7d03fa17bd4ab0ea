#pragma once

#include <halftape/config/config.h>
#include <halftape/config/value.h>

#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::config {

/// What a factory is given: the keys beside `_target_`. One that it never asks for is an error.
class Arguments {
 public:
  Arguments(Config node, Overrides values) : node_(std::move(node)), values_(std::move(values)) {}

  /// See `Value::as` for the types.
  template <class T>
  T get(const std::string& name) {
    return required(name).as<T>();
  }

  /// `fallback` stands in for an argument that is absent or null.
  template <class T>
  T get(const std::string& name, T fallback) {
    read(name, fallback);
    return fallback;
  }

  /// The same, for a field that holds its own default.
  template <class T>
  void read(const std::string& name, T& field) {
    const Value* value = find(name);
    if (value == nullptr) return;
    if (auto given = value->as<std::optional<T>>()) field = *std::move(given);
  }

 private:
  friend class Instantiation;

  const Value* find(const std::string& name);
  const Value& required(const std::string& name);

  Config node_;
  Overrides values_;
  std::set<std::string> asked_;
};

using Factory = std::function<Value(Arguments&)>;

/// Lets `_target_: name` build a type of yours. The name has a dot in it and is not yet taken.
///
///     register_target("my.Net", [](Arguments& args) { return Net(args.get<int>("width")); });
void register_target(const std::string& name, Factory factory);
std::vector<std::string> registered_targets();

/// Builds each map that has a `_target_`, innermost first, and leaves `config` as it was. Under
/// `_recursive_: false` a target gets its arguments as configs. `_partial_: true` gives a `Partial`.
/// `_convert_` is accepted and changes nothing. An override of plain data may have a dotted path.
Value instantiate(const Config& config, const Overrides& overrides = {});

template <class T>
T instantiate(const Config& config, const Overrides& overrides = {}) {
  return instantiate(config, overrides).as<T>();
}

}  // namespace halftape::config
#pragma GCC visibility pop
