#include <algorithm>
#include <charconv>

#include "text/jinja/access.h"
#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

namespace halftape::jinja {
namespace {

/// Follows a path such as `function.name`. With `none` it gives the item itself.
Value at_path(Value item, const Value& path) {
  if (path.is<None>()) return item;
  if (path.text() == nullptr) return item_of(item, path);
  for (const Text& key : split(*path.text(), ".", -1)) {
    std::int64_t index = 0;
    const auto [end, error] = std::from_chars(key.view().begin(), key.view().end(), index);
    item = item_of(item, error == std::errc() && end == key.view().end() && index >= 0 ? Value(index) : key);
  }
  return item;
}

Value generator_of(Values items) { return Value::list_of(std::move(items), Sequence::generator); }

/// Jinja's lazy filters take anything false for an empty list.
Values items_if_any(const Value& value) { return is_true(value) ? items_of(value) : Values(); }

Value default_filter(const Value& value, Call& call) {
  const Value fallback = call.take("default_value", Text());
  const bool replaces_false = is_true(call.take("boolean", false));
  return value.is<Undefined>() || (replaces_false && !is_true(value)) ? fallback : value;
}

Value trim_filter(const Value& value, Call& call) {
  return call_method(value.text() != nullptr ? value : printed(value), call.pass_on("strip"));
}

template <Case wanted>
Value case_filter(const Value& value, Call&) {
  return in_case(printed(value), wanted);
}

Value replace_filter(const Value& value, Call& call) {
  const Text old = printed(call.take("old"));
  const Text replacement = printed(call.take("new"));
  const Value most = call.take("count", None{});
  return replace(printed(value), old.view(), replacement,
                 most.is<None>() ? -1 : integer_for(call.name, most));
}

Value safe_filter(const Value& value, Call&) {
  Text text = printed(value);
  text.is_markup = true;
  return text;
}

Value json_filter(const Value& value, Call& call) {
  JsonStyle style{.only_ascii = is_true(call.take("ensure_ascii", false))};
  if (const Value indent = call.take("indent", None{}); !indent.is<None>()) {
    style.indent =
        printed(indent.text() != nullptr ? indent : operate(Operator::multiply, Text(" "), indent));
    style.item_separator = Text(",");
  }
  if (const Value separators = call.take("separators", None{}); !separators.is<None>()) {
    const Values pair = items_of(separators);
    check(pair.size() == 2, "tojson needs two separators, got ", pair.size());
    style.item_separator = text_for(call.name, pair[0]);
    style.key_separator = text_for(call.name, pair[1]);
  }
  style.sort_keys = is_true(call.take("sort_keys", false));
  return as_json(value, style);
}

Value items_filter(const Value& value, Call&) {
  if (value.is<Undefined>()) return generator_of({});
  if (value.dict() == nullptr) fail("items needs a dict, got ", describe(value));
  return generator_of(pairs_of(*value.dict()));
}

Value join_filter(const Value& value, Call& call) {
  const Text separator = printed(call.take("d", Text()));
  const Value path = call.take("attribute", None{});
  const Values items = items_of(value);
  Text joined;
  for (const Value& item : items) {
    if (&item != items.data()) joined.append(separator);
    print(at_path(item, path), joined);
  }
  return joined;
}

template <Sides side>
Value end_filter(const Value& value, Call&) {
  const Values items = items_of(value);
  if (items.empty()) return Undefined{};
  return side == Sides::left ? items.front() : items.back();
}

Value reverse_filter(const Value& value, Call&) {
  if (value.text() != nullptr) return slice_of(value, None{}, None{}, std::int64_t{-1});
  Values items = items_of(value);
  std::ranges::reverse(items);
  const bool was_lazy = value.list() != nullptr && value.list()->kind == Sequence::generator;
  return Value::list_of(std::move(items), was_lazy ? Sequence::list : Sequence::generator);
}

Value map_filter(const Value& value, Call& call) {
  Values items = items_if_any(value);
  if (call.positional.empty()) {
    const Value path = call.take("attribute");
    const Value fallback = call.take("default", None{});
    for (Value& item : items) {
      item = at_path(item, path);
      if (item.is<Undefined>() && !fallback.is<None>()) item = fallback;
    }
  } else {
    const Value name = call.take("filter");
    const Call filter = call.pass_on(text_for(call.name, name).view());
    check(filter.name != "map", "mapping 'map' is not supported");
    for (Value& item : items) item = call_filter(item, filter);
  }
  return generator_of(std::move(items));
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
Value select_filter(const Value& value, Call& call) {
  const Value path = call.name.ends_with("attr") ? call.take("attribute") : None{};
  const std::optional<Value> name = call.take_if_given("test");
  const Call test = call.pass_on(name ? text_for(call.name, *name).view() : "");
  Values kept;
  for (const Value& item : items_if_any(value)) {
    const Value tested = at_path(item, path);
    if ((name ? call_test(tested, test) : is_true(tested)) == call.name.starts_with("select"))
      kept.push_back(item);
  }
  return generator_of(std::move(kept));
}

/// Each item after the key by which it is sorted or found equal.
Entries keyed(const Values& items, const Value& path, const Value& case_sensitive) {
  Entries entries;
  for (const Value& item : items) {
    const Value key = at_path(item, path);
    const bool ignores_case = key.text() != nullptr && !is_true(case_sensitive);
    entries.emplace_back(ignores_case ? in_case(*key.text(), Case::lower) : key, item);
  }
  return entries;
}

Value sorted_by_key(Entries entries, bool descending) {
  std::ranges::stable_sort(entries, [&](const auto& a, const auto& b) {
    return !are_equal(a.first, b.first) &&
           (descending ? is_less(b.first, a.first) : is_less(a.first, b.first));
  });
  Values items;
  for (const auto& entry : entries) items.push_back(entry.second);
  return Value::list_of(std::move(items));
}

Value sort_filter(const Value& value, Call& call) {
  const bool descending = is_true(call.take("reverse", false));
  const Value case_sensitive = call.take("case_sensitive", false);
  const Value path = call.take("attribute", None{});
  check(path.text() == nullptr || find_text(path.text()->view(), ",") == std::string_view::npos,
        "sorting by several attributes is not supported");
  return sorted_by_key(keyed(items_of(value), path, case_sensitive), descending);
}

Value dictsort_filter(const Value& value, Call& call) {
  if (value.dict() == nullptr) fail("dictsort needs a dict, got ", describe(value));
  return sorted_by_key(keyed(pairs_of(*value.dict()), std::int64_t{0}, call.take("case_sensitive", false)),
                       false);
}

Value unique_filter(const Value& value, Call& call) {
  const Value case_sensitive = call.take("case_sensitive", false);
  Entries seen;
  Values items;
  for (const auto& [key, item] : keyed(items_of(value), call.take("attribute", None{}), case_sensitive)) {
    set_entry(seen, key, None{});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return generator_of(std::move(items));
}

Value length_filter(const Value& value, Call&) { return length_of(value); }

}  // namespace

Value call_filter(const Value& subject, Call call) {
  static const Builtins filters{
      {"string", [](const Value& value, Call&) -> Value { return printed(value); }},
      {"list", [](const Value& value, Call&) { return Value::list_of(items_of(value)); }},
      {"default", default_filter},
      {"d", default_filter},
      {"trim", trim_filter},
      {"lower", case_filter<Case::lower>},
      {"upper", case_filter<Case::upper>},
      {"capitalize", case_filter<Case::capitalized>},
      {"replace", replace_filter},
      {"safe", safe_filter},
      {"tojson", json_filter},
      {"length", length_filter},
      {"count", length_filter},
      {"items", items_filter},
      {"join", join_filter},
      {"first", end_filter<Sides::left>},
      {"last", end_filter<Sides::right>},
      {"reverse", reverse_filter},
      {"map", map_filter},
      {"select", select_filter},
      {"reject", select_filter},
      {"selectattr", select_filter},
      {"rejectattr", select_filter},
      {"sort", sort_filter},
      {"dictsort", dictsort_filter},
      {"unique", unique_filter},
  };
  return call_builtin(filters, "filter", subject, std::move(call));
}

}  // namespace halftape::jinja
