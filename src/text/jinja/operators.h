#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace halftape::jinja {

/// The parser takes a range of these for each level of precedence.
enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  remainder,
  power,
  join,
  equal,
  unequal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  in,
  not_in
};

std::optional<Operator> operator_spelt(std::string_view spelling);
Value operate(Operator op, const Value& a, const Value& b);
bool is_less(const Value& a, const Value& b);

}  // namespace halftape::jinja
