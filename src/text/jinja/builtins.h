#pragma once

#include <ctime>
#include <deque>
#include <map>
#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace halftape::jinja {

/// A call's arguments. The callee takes them in the order of its parameters.
class Call {
 public:
  explicit Call(std::string_view callee) : name(callee) {}

  /// The next argument by position, or else the one with this name.
  std::optional<Value> take_if_given(std::string_view parameter);
  Value take(std::string_view parameter);
  Value take(std::string_view parameter, const Value& fallback);
  /// A call of `callee` with the arguments that are left.
  Call pass_on(std::string_view callee);
  /// An argument that nothing took is an error.
  void finish() const;

  std::string_view name;
  Values positional;
  std::vector<std::pair<std::string_view, Value>> named;

 private:
  std::size_t taken_ = 0;
};

/// Filters, tests and methods by name. Each gets the value that it is applied to.
using Builtins = std::map<std::string_view, Value (*)(const Value&, Call&)>;
/// `kind` is for the error if `builtins` lacks the name.
Value call_builtin(const Builtins& builtins, std::string_view kind, const Value& subject, Call&& call);

Value call_filter(const Value& subject, Call call);
bool call_test(const Value& subject, Call call);
Value call_method(const Value& object, Call call);
/// What `object.name` gives if Python has such a method.
std::optional<Value> method_named(const Value& object, std::string_view name);

/// The global functions of one rendering.
class Globals {
 public:
  explicit Globals(const std::tm& now) : now_(now) {}

  static bool has(std::string_view name);
  Value call(Call call);

 private:
  std::tm now_;
  std::deque<Namespace> namespaces_;
};

}  // namespace halftape::jinja
