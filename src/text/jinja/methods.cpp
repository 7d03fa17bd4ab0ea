#include <algorithm>

#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"

namespace halftape::jinja {
namespace {

template <Sides sides>
Value strip_method(const Value& self, Call& call) {
  return strip(*self.text(), sides, optional_text_for(call.name, call.take("chars", None{})));
}

template <Case wanted>
Value case_method(const Value& self, Call&) {
  return in_case(*self.text(), wanted);
}

template <Sides side>
Value has_affix(const Value& self, Call& call) {
  const Value given = call.take("affix");
  const bool is_tuple = given.list() != nullptr && given.list()->kind == Sequence::tuple;
  return std::ranges::any_of(is_tuple ? items_of(given) : Values{given}, [&](const Value& one) {
    const std::string_view affix = text_for(call.name, one).view();
    Budget::spend_on(affix.size());
    return side == Sides::left ? self.text()->view().starts_with(affix)
                               : self.text()->view().ends_with(affix);
  });
}

Value split_method(const Value& self, Call& call) {
  const Value separator = call.take("sep", None{});
  const std::int64_t most = integer_for(call.name, call.take("maxsplit", std::int64_t{-1}));
  Values parts;
  for (Text& part : split(*self.text(), optional_text_for(call.name, separator), most))
    parts.emplace_back(std::move(part));
  return Value::list_of(std::move(parts));
}

Value replace_method(const Value& self, Call& call) {
  const Value old = call.take("old");
  const Value replacement = call.take("new");
  const std::int64_t most = integer_for(call.name, call.take("count", std::int64_t{-1}));
  return replace(*self.text(), text_for(call.name, old).view(), text_for(call.name, replacement), most);
}

Value join_method(const Value& self, Call& call) {
  const Values items = items_of(call.take("iterable"));
  Text joined;
  for (const Value& item : items) {
    if (&item != items.data()) joined.append(*self.text());
    joined.append(text_for(call.name, item));
  }
  return joined;
}

Value get_method(const Value& self, Call& call) {
  const Value* found = find_entry(self.dict()->entries, call.take("key"));
  const Value fallback = call.take("default", None{});
  return found != nullptr ? *found : fallback;
}

Value values_method(const Value& self, Call&) {
  Values values;
  for (const auto& entry : self.dict()->entries) values.push_back(entry.second);
  return Value::list_of(std::move(values), Sequence::view);
}

const Builtins& string_methods() {
  static const Builtins methods{
      {"strip", strip_method<Sides::both>},
      {"lstrip", strip_method<Sides::left>},
      {"rstrip", strip_method<Sides::right>},
      {"lower", case_method<Case::lower>},
      {"upper", case_method<Case::upper>},
      {"capitalize", case_method<Case::capitalized>},
      {"startswith", has_affix<Sides::left>},
      {"endswith", has_affix<Sides::right>},
      {"split", split_method},
      {"replace", replace_method},
      {"join", join_method},
  };
  return methods;
}

const Builtins& dict_methods() {
  static const Builtins methods{
      {"get", get_method},
      {"values", values_method},
      {"keys", [](const Value& self, Call&) { return Value::list_of(items_of(self), Sequence::view); }},
      {"items",
       [](const Value& self, Call&) { return Value::list_of(pairs_of(*self.dict()), Sequence::view); }},
  };
  return methods;
}

}  // namespace

Value call_method(const Value& object, Call call) {
  if (object.text() != nullptr)
    return call_builtin(string_methods(), "string method", object, std::move(call));
  if (object.dict() != nullptr) return call_builtin(dict_methods(), "dict method", object, std::move(call));
  fail("the method '", call.name, "' is not supported on ", describe(object));
}

std::optional<Value> method_named(const Value& object, std::string_view name) {
  if (object.text() == nullptr && object.dict() == nullptr) return std::nullopt;
  const Builtins& methods = object.text() != nullptr ? string_methods() : dict_methods();
  const auto found = methods.find(name);
  return found != methods.end() ? std::optional<Value>(Function{found->first}) : std::nullopt;
}

}  // namespace halftape::jinja
