#include "text/jinja/access.h"

#include <algorithm>

#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

namespace halftape::jinja {
namespace {

std::optional<Value> loop_attribute(const Loop& loop, std::string_view name) {
  const std::int64_t length = std::ssize(loop.items);
  const std::int64_t after = length - loop.index - 1;
  if (name == "first") return loop.index == 0;
  if (name == "last") return after == 0;
  if (name == "index0") return loop.index;
  if (name == "index") return loop.index + 1;
  if (name == "revindex0") return after;
  if (name == "revindex") return after + 1;
  if (name == "length") return length;
  if (name == "previtem") return loop.index > 0 ? std::optional(loop.items[loop.index - 1]) : std::nullopt;
  if (name == "nextitem") return after > 0 ? std::optional(loop.items[loop.index + 1]) : std::nullopt;
  fail("'loop.", name, "' is not supported");
}

std::optional<Value> python_attribute(const Value& object, const Value& name) {
  if (name.text() == nullptr) return std::nullopt;
  if (const auto* loop = object.as<const Loop*>()) return loop_attribute(**loop, name.text()->view());
  if (const auto* space = object.as<Namespace*>()) {
    const Value* found = find_entry((*space)->entries, name);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  return method_named(object, name.text()->view());
}

const List* indexable_list(const Value& value) {
  return value.list() != nullptr && value.list()->kind <= Sequence::range ? value.list() : nullptr;
}

std::optional<Value> python_item(const Value& object, const Value& key) {
  if (const Dict* dict = object.dict()) {
    const Value* found = find_entry(dict->entries, key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  const auto index = key.integer();
  if (!index || (object.text() == nullptr && indexable_list(object) == nullptr)) return std::nullopt;
  const std::int64_t length = length_of(object);
  if (*index < -length || *index >= length) return std::nullopt;
  const std::int64_t at = *index < 0 ? *index + length : *index;
  return object.list() != nullptr ? object.list()->items[at] : slice_of(object, at, at + 1, None{});
}

using Lookup = std::optional<Value> (*)(const Value&, const Value&);

Value look_up(const Value& object, const Value& key, Lookup first, Lookup second) {
  if (object.is<Undefined>()) fail("cannot look up '", printed(key).view(), "' in ", describe(object));
  if (std::optional<Value> found = first(object, key)) return *std::move(found);
  return second(object, key).value_or(key.missing());
}

}  // namespace

Value attribute_of(const Value& object, const Value& name) {
  return look_up(object, name, python_attribute, python_item);
}

Value item_of(const Value& object, const Value& key) {
  return look_up(object, key, python_item, python_attribute);
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  const Text* text = object.text();
  if (text == nullptr && indexable_list(object) == nullptr) fail("cannot slice ", describe(object));
  const auto offsets = text != nullptr ? character_offsets(text->view()) : std::vector<std::size_t>();
  const std::int64_t length = text != nullptr ? std::ssize(offsets) - 1 : length_of(object);
  const std::int64_t stride =
      step.is<None>() ? 1 : std::clamp(integer_for("a slice", step), -length - 1, length + 1);
  check(stride != 0, "a slice's step is zero");

  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_low) {
    if (given.is<None>()) return is_low ? lowest : lowest + length;
    const std::int64_t at = integer_for("a slice", given);
    return std::clamp(at < 0 ? at + length : at, lowest, lowest + length);
  };
  const std::int64_t first = bound(start, stride > 0);
  const std::int64_t end = bound(stop, stride < 0);
  if (text != nullptr && stride == 1) return text->slice(offsets[first], offsets[std::max(first, end)]);

  Text characters;
  Values items;
  for (std::int64_t i = first; stride > 0 ? i < end : i > end; i += stride) {
    if (text != nullptr) {
      characters.append(*text, offsets[i], offsets[i + 1]);
    } else {
      items.push_back(object.list()->items[i]);
    }
  }
  return text != nullptr ? std::move(characters) : Value::list_of(std::move(items), object.list()->kind);
}

}  // namespace halftape::jinja
