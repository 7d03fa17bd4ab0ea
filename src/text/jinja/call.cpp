#include <algorithm>

#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"

namespace halftape::jinja {

std::optional<Value> Call::take_if_given(std::string_view parameter) {
  if (taken_ < positional.size()) return positional[taken_++];
  Budget::spend(1 + named.size());
  const auto found =
      std::ranges::find_if(named, [&](const auto& argument) { return argument.first == parameter; });
  if (found == named.end()) return std::nullopt;
  Value value = found->second;
  named.erase(found);
  return value;
}

Value Call::take(std::string_view parameter) {
  if (std::optional<Value> value = take_if_given(parameter)) return *std::move(value);
  fail("'", name, "' needs the argument '", parameter, "'");
}

Value Call::take(std::string_view parameter, const Value& fallback) {
  return take_if_given(parameter).value_or(fallback);
}

Call Call::pass_on(std::string_view callee) {
  Call rest(callee);
  rest.positional.assign(positional.begin() + std::exchange(taken_, positional.size()), positional.end());
  rest.named = std::exchange(named, {});
  return rest;
}

void Call::finish() const {
  check(taken_ == positional.size(), "'", name, "' supports ", taken_, " arguments, got ", positional.size());
  if (!named.empty()) fail("'", name, "' does not support the argument '", named[0].first, "'");
}

Value call_builtin(const Builtins& builtins, std::string_view kind, const Value& subject, Call&& call) {
  Budget::spend(1 + call.positional.size() + call.named.size());
  const auto found = builtins.find(call.name);
  check(found != builtins.end(), "the ", kind, " '", call.name, "' is not supported");
  Value result = found->second(subject, call);
  call.finish();
  return result;
}

}  // namespace halftape::jinja
