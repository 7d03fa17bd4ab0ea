#include "text/jinja/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

// What may follow `is`.

namespace halftape::jinja {
namespace {

template <class T>
Value has_type(const Value& value, Call&) {
  return value.is<T>();
}

template <bool truth>
Value is_exactly(const Value& value, Call&) {
  return value.is<bool>() && is_true(value) == truth;
}

template <Operator op>
Value compares(const Value& value, Call& call) {
  return operate(op, value, call.take("other"));
}

template <std::int64_t parity>
Value has_parity(const Value& value, Call&) {
  return are_equal(operate(Operator::remainder, value, std::int64_t{2}), parity);
}

template <Sequence last_kind>
Value is_collection(const Value& value, Call&) {
  if (const List* list = value.list()) return list->kind <= last_kind;
  return value.text() != nullptr || value.dict() != nullptr || value.is<Undefined>();
}

Value is_same_as(const Value& value, Call& call) {
  const Value other = call.take("other");
  check(other.is<bool>() || other.is<None>(), "'sameas' is supported only with true, false and none");
  return value.is<bool>() == other.is<bool>() && are_equal(value, other);
}

}  // namespace

bool call_test(const Value& subject, Call call) {
  static const Builtins tests{
      {"defined", [](const Value& value, Call&) -> Value { return !value.is<Undefined>(); }},
      {"string", [](const Value& value, Call&) -> Value { return value.text() != nullptr; }},
      {"mapping", [](const Value& value, Call&) -> Value { return value.dict() != nullptr; }},
      {"number", [](const Value& value, Call&) -> Value { return value.number().has_value(); }},
      {"undefined", has_type<Undefined>},
      {"none", has_type<None>},
      {"boolean", has_type<bool>},
      {"integer", has_type<std::int64_t>},
      {"float", has_type<double>},
      {"true", is_exactly<true>},
      {"false", is_exactly<false>},
      {"sameas", is_same_as},
      {"iterable", is_collection<Sequence::generator>},
      {"sequence", is_collection<Sequence::range>},
      {"even", has_parity<0>},
      {"odd", has_parity<1>},
      {"equalto", compares<Operator::equal>},
      {"eq", compares<Operator::equal>},
      {"==", compares<Operator::equal>},
      {"ne", compares<Operator::unequal>},
      {"!=", compares<Operator::unequal>},
      {"lt", compares<Operator::less>},
      {"le", compares<Operator::less_or_equal>},
      {"gt", compares<Operator::greater>},
      {"ge", compares<Operator::greater_or_equal>},
      {"in", compares<Operator::in>},
  };
  return is_true(call_builtin(tests, "test", subject, std::move(call)));
}

}  // namespace halftape::jinja
