#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/text.h"

namespace halftape::jinja {

class Value;
struct Node;
struct List;
struct Dict;
struct Namespace;
struct Loop;
using Values = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

/// What a missing name or key gives. It prints as nothing, and most other uses of it are errors.
struct Undefined {
  std::shared_ptr<const Text> name = {};
};

struct None {};

/// A macro, a global function, or a method that is named without being called.
struct Function {
  std::string_view name;
  const Node* macro = nullptr;
};

/// Python's kinds of sequence. Each is stored as a list, but they print, compare and index differently.
/// Each can do less than the one before it.
enum class Sequence { list, tuple, range, view, generator };

/// A Python value. Copies are cheap, since strings, lists and dicts never change and are shared.
class Value {
 public:
  Value(Undefined undefined = {}) : data_(std::move(undefined)) {}
  Value(None none) : data_(none) {}
  Value(bool truth) : data_(truth) {}
  Value(std::int64_t integer) : data_(integer) {}
  Value(double real) : data_(real) {}
  Value(Text text);
  Value(const char*) = delete;
  Value(Function function) : data_(function) {}
  /// The rendering owns namespaces and loops, since one can come to hold itself.
  Value(Namespace* space) : data_(space) {}
  Value(const Loop* loop) : data_(loop) {}
  static Value list_of(Values items, Sequence kind = Sequence::list);
  static Value dict_of(Entries entries);

  /// Null unless the value is a `T`.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&data_);
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }
  const Text* text() const { return shared<Text>(); }
  const List* list() const { return shared<List>(); }
  const Dict* dict() const { return shared<Dict>(); }
  /// As in Python, a bool is an integer and an integer is a number.
  std::optional<std::int64_t> integer() const;
  std::optional<double> number() const;

  /// What looking up this name or key gives when it is missing.
  Undefined missing() const;

 private:
  template <class T>
  const T* shared() const {
    const auto* pointer = as<std::shared_ptr<const T>>();
    return pointer != nullptr ? pointer->get() : nullptr;
  }

  std::variant<Undefined, None, bool, std::int64_t, double, std::shared_ptr<const Text>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, Function, Namespace*, const Loop*>
      data_;
};

struct List {
  Values items;
  Sequence kind;
  int depth;
  mutable bool was_read = false;
};

struct Dict {
  Entries entries;
  int depth;
};

struct Namespace {
  Entries entries;
};

struct Loop {
  Values items;
  std::int64_t index = 0;
};

/// For messages, such as "a string".
std::string describe(const Value& value);
/// The value as that type, or an error that names `user`.
const Text& text_for(std::string_view user, const Value& value);
std::int64_t integer_for(std::string_view user, const Value& value);
/// Nothing for `none`.
std::optional<std::string_view> optional_text_for(std::string_view user, const Value& value);

bool is_true(const Value& value);
bool are_equal(const Value& a, const Value& b);
std::int64_t length_of(const Value& value);
/// What a `for` over the value goes through.
Values items_of(const Value& value);
/// Each key and its value as a tuple.
Values pairs_of(const Dict& dict);

const Value* find_entry(const Entries& entries, const Value& key);
void set_entry(Entries& entries, const Value& key, const Value& value);

}  // namespace halftape::jinja
