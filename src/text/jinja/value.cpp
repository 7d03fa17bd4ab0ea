#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "text/jinja/budget.h"

namespace halftape::jinja {
namespace {

int depth_around(const Value& inner, int depth) {
  if (const List* list = inner.list()) depth = std::max(depth, list->depth + 1);
  if (const Dict* dict = inner.dict()) depth = std::max(depth, dict->depth + 1);
  check(depth <= max_nesting, "a value nests more than ", max_nesting, " deep");
  return depth;
}

bool are_equal_lists(const List& a, const List& b) {
  if (a.kind != b.kind) return false;
  check(a.kind < Sequence::view, "comparing generators or a dict's views is not supported; add '| list'");
  return std::ranges::equal(a.items, b.items, are_equal);
}

bool are_equal_dicts(const Dict& a, const Dict& b) {
  return a.entries.size() == b.entries.size() && std::ranges::all_of(a.entries, [&](const auto& entry) {
           const Value* other = find_entry(b.entries, entry.first);
           return other != nullptr && are_equal(entry.second, *other);
         });
}

}  // namespace

Value::Value(Text text) : data_(std::make_shared<const Text>(std::move(text))) { Budget::spend(2); }

Value Value::list_of(Values items, Sequence kind) {
  Budget::spend(1 + items.size());
  Budget::allow_size(items.size() * sizeof(Value));
  int depth = 1;
  for (const Value& item : items) depth = depth_around(item, depth);
  Value value;
  value.data_ = std::make_shared<const List>(List{std::move(items), kind, depth});
  return value;
}

Value Value::dict_of(Entries entries) {
  Budget::spend(1 + entries.size());
  int depth = 1;
  for (const auto& [key, item] : entries) depth = depth_around(key, depth_around(item, depth));
  Value value;
  value.data_ = std::make_shared<const Dict>(Dict{std::move(entries), depth});
  return value;
}

std::optional<std::int64_t> Value::integer() const {
  if (is<bool>()) return *as<bool>();
  return is<std::int64_t>() ? std::optional(*as<std::int64_t>()) : std::nullopt;
}

std::optional<double> Value::number() const {
  if (const auto whole = integer()) return static_cast<double>(*whole);
  return is<double>() ? std::optional(*as<double>()) : std::nullopt;
}

Undefined Value::missing() const {
  return {text() != nullptr ? *as<std::shared_ptr<const Text>>() : nullptr};
}

std::string describe(const Value& value) {
  constexpr std::array sequences{"a list", "a tuple", "a range", "a dict's view", "a generator"};
  if (const auto* undefined = value.as<Undefined>())
    return undefined->name ? concat("the undefined '", undefined->name->view(), "'") : "an undefined value";
  if (const List* list = value.list()) return sequences.at(static_cast<std::size_t>(list->kind));
  if (value.text() != nullptr) return "a string";
  if (value.dict() != nullptr) return "a dict";
  if (value.is<None>()) return "none";
  if (value.is<bool>()) return "a bool";
  if (value.number()) return value.is<double>() ? "a float" : "an integer";
  if (value.is<Function>()) return concat("the function '", value.as<Function>()->name, "'");
  return value.is<Namespace*>() ? "a namespace" : "a loop";
}

const Text& text_for(std::string_view user, const Value& value) {
  if (value.text() == nullptr) fail(user, " needs a string, got ", describe(value));
  return *value.text();
}

std::int64_t integer_for(std::string_view user, const Value& value) {
  if (const auto integer = value.integer()) return *integer;
  fail(user, " needs an integer, got ", describe(value));
}

std::optional<std::string_view> optional_text_for(std::string_view user, const Value& value) {
  return value.is<None>() ? std::nullopt : std::optional(text_for(user, value).view());
}

bool is_true(const Value& value) {
  if (const auto number = value.number()) return *number != 0;
  if (const Text* text = value.text()) return text->size() > 0;
  if (const List* list = value.list()) return !list->items.empty() || list->kind == Sequence::generator;
  if (const Dict* dict = value.dict()) return !dict->entries.empty();
  return !value.is<Undefined>() && !value.is<None>();
}

bool are_equal(const Value& a, const Value& b) {
  const Text* left = a.text();
  const Text* right = b.text();
  if (left != nullptr && right != nullptr) {
    if (left->size() != right->size()) return false;
    Budget::spend_on(left->size());
    return left->view() == right->view();
  }
  Budget::spend(1);
  if (a.integer() && b.integer()) return a.integer() == b.integer();
  if (a.number()) return a.number() == b.number();
  if (a.list() != nullptr && b.list() != nullptr) return are_equal_lists(*a.list(), *b.list());
  if (a.dict() != nullptr && b.dict() != nullptr) return are_equal_dicts(*a.dict(), *b.dict());
  if (a.is<Namespace*>() && b.is<Namespace*>()) return *a.as<Namespace*>() == *b.as<Namespace*>();
  return (a.is<None>() && b.is<None>()) || (a.is<Undefined>() && b.is<Undefined>());
}

std::int64_t length_of(const Value& value) {
  if (const Text* text = value.text()) return std::ssize(character_offsets(text->view())) - 1;
  if (const Dict* dict = value.dict()) return std::ssize(dict->entries);
  if (const List* list = value.list(); list != nullptr && list->kind != Sequence::generator)
    return std::ssize(list->items);
  if (!value.is<Undefined>()) fail(describe(value), " has no length");
  return 0;
}

Values items_of(const Value& value) {
  Values items;
  if (const List* list = value.list()) {
    check(list->kind != Sequence::generator || !std::exchange(list->was_read, true),
          "a generator is read twice; add '| list' to the filter that made it");
    items = list->items;
  } else if (const Dict* dict = value.dict()) {
    for (const auto& entry : dict->entries) items.push_back(entry.first);
  } else if (const Text* text = value.text()) {
    Budget::allow_size(text->size() * sizeof(Value));
    const std::vector<std::size_t> offsets = character_offsets(text->view());
    for (std::size_t i = 1; i < offsets.size(); ++i)
      items.emplace_back(text->slice(offsets[i - 1], offsets[i]));
  } else if (!value.is<Undefined>()) {
    fail("cannot loop over ", describe(value));
  }
  Budget::spend(items.size());
  return items;
}

Values pairs_of(const Dict& dict) {
  Values pairs;
  for (const auto& [key, value] : dict.entries)
    pairs.push_back(Value::list_of({key, value}, Sequence::tuple));
  return pairs;
}

const Value* find_entry(const Entries& entries, const Value& key) {
  const auto found =
      std::ranges::find_if(entries, [&](const auto& entry) { return are_equal(entry.first, key); });
  Budget::spend((found - entries.begin()) / 4);
  return found != entries.end() ? &found->second : nullptr;
}

void set_entry(Entries& entries, const Value& key, const Value& value) {
  if (key.dict() != nullptr || (key.list() != nullptr && key.list()->kind == Sequence::list))
    fail(describe(key), " cannot be a key");
  if (const Value* existing = find_entry(entries, key)) {
    *const_cast<Value*>(existing) = value;
  } else {
    entries.emplace_back(key, value);
  }
}

}  // namespace halftape::jinja
