#include "text/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>

#include "text/jinja/budget.h"
#include "text/jinja/print.h"

namespace halftape::jinja {
namespace {

constexpr std::array<std::string_view, 16> spellings{"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                                     "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};

[[noreturn]] void refuse_operands(Operator op, const Value& a, const Value& b) {
  fail("'", spellings.at(static_cast<std::size_t>(op)), "' is not supported between ", describe(a), " and ",
       describe(b));
}

/// A list or a tuple, which alone can be added, repeated and ordered.
const List* stored_list(const Value& value) {
  return value.list() != nullptr && value.list()->kind <= Sequence::tuple ? value.list() : nullptr;
}

bool are_like_lists(const Value& a, const Value& b) {
  return stored_list(a) != nullptr && stored_list(b) != nullptr && a.list()->kind == b.list()->kind;
}

std::int64_t integer_arithmetic(Operator op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  bool overflows = false;
  switch (op) {
    case Operator::add: overflows = __builtin_add_overflow(a, b, &result); break;
    case Operator::subtract: overflows = __builtin_sub_overflow(a, b, &result); break;
    case Operator::multiply: overflows = __builtin_mul_overflow(a, b, &result); break;
    case Operator::power:
      for (; b > 0 && !overflows; --b, Budget::spend(1))
        overflows = __builtin_mul_overflow(result, a, &result);
      break;
    default:
      if (b == -1) return op == Operator::remainder ? 0 : integer_arithmetic(Operator::subtract, 0, a);
      // Python rounds the quotient down, and C++ towards zero.
      const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
      result = op == Operator::remainder ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  check(!overflows, "an integer does not fit in 64 bits");
  return result;
}

Value arithmetic(Operator op, const Value& a, const Value& b) {
  const auto x = a.number();
  const auto y = b.number();
  if (!x || !y) refuse_operands(op, a, b);
  check(*y != 0 || op < Operator::divide || op == Operator::power, "division by zero");
  if (op == Operator::divide) return *x / *y;
  const auto i = a.integer();
  const auto j = b.integer();
  if (i && j && (op != Operator::power || *j >= 0)) return integer_arithmetic(op, *i, *j);
  if (op > Operator::multiply) refuse_operands(op, a, b);
  return op == Operator::add ? *x + *y : op == Operator::subtract ? *x - *y : *x * *y;
}

Text as_markup(const Text& text) {
  if (text.is_markup) return text;
  return text.rewritten([](char32_t c, std::size_t, std::string& out) {
    constexpr std::array entities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const std::size_t at = std::u32string_view(U"&<>'\"").find(c);
    if (at == std::u32string_view::npos) return append_character(out, c);
    out += entities.at(at);
  });
}

Value sum_of(const Value& a, const Value& b) {
  if (a.text() != nullptr && b.text() != nullptr) {
    Text sum;
    sum.is_markup = a.text()->is_markup || b.text()->is_markup;
    for (const Text* part : {a.text(), b.text()})
      sum.is_markup ? sum.append(as_markup(*part)) : sum.append(*part);
    return sum;
  }
  if (!are_like_lists(a, b)) return arithmetic(Operator::add, a, b);
  Values items = a.list()->items;
  items.insert(items.end(), b.list()->items.begin(), b.list()->items.end());
  return Value::list_of(std::move(items), a.list()->kind);
}

Value product_of(const Value& a, const Value& b) {
  if (a.integer() && !b.number()) return product_of(b, a);
  const auto count = b.integer();
  if (count && a.text() != nullptr) {
    Text repeated;
    for (std::int64_t i = 0; i < *count; ++i) repeated.append(*a.text());
    return repeated;
  }
  if (!count || stored_list(a) == nullptr) return arithmetic(Operator::multiply, a, b);
  const Values& once = a.list()->items;
  Values items;
  for (std::int64_t i = 0; i < *count && !once.empty(); ++i) {
    Budget::allow_size((items.size() + once.size()) * sizeof(Value));
    items.insert(items.end(), once.begin(), once.end());
  }
  return Value::list_of(std::move(items), a.list()->kind);
}

std::partial_ordering order_of(Operator op, const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.integer() && b.integer()) return a.integer() <=> b.integer();
  if (a.number() && b.number()) return a.number() <=> b.number();
  if (a.text() != nullptr && b.text() != nullptr) {
    Budget::spend_on(std::min(a.text()->size(), b.text()->size()));
    return a.text()->view() <=> b.text()->view();
  }
  if (!are_like_lists(a, b)) refuse_operands(op, a, b);
  const Values& left = a.list()->items;
  const Values& right = b.list()->items;
  const auto [x, y] = std::ranges::mismatch(left, right, are_equal);
  if (x == left.end() || y == right.end()) return left.size() <=> right.size();
  return order_of(op, *x, *y);
}

bool is_in(const Value& part, const Value& whole) {
  if (const Text* text = whole.text())
    return find_text(text->view(), text_for("'in' on a string", part).view()) != std::string_view::npos;
  if (const Dict* dict = whole.dict()) return find_entry(dict->entries, part) != nullptr;
  return std::ranges::any_of(items_of(whole), [&](const Value& item) { return are_equal(item, part); });
}

}  // namespace

std::optional<Operator> operator_spelt(std::string_view spelling) {
  const auto* found = std::ranges::find(spellings, spelling);
  if (found == spellings.end()) return std::nullopt;
  return static_cast<Operator>(found - spellings.begin());
}

Value operate(Operator op, const Value& a, const Value& b) {
  switch (op) {
    case Operator::add: return sum_of(a, b);
    case Operator::multiply: return product_of(a, b);
    case Operator::equal: return are_equal(a, b);
    case Operator::unequal: return !are_equal(a, b);
    case Operator::less: return std::is_lt(order_of(op, a, b));
    case Operator::less_or_equal: return std::is_lteq(order_of(op, a, b));
    case Operator::greater: return std::is_gt(order_of(op, a, b));
    case Operator::greater_or_equal: return std::is_gteq(order_of(op, a, b));
    case Operator::in: return is_in(a, b);
    case Operator::not_in: return !is_in(a, b);
    case Operator::join: {
      Text joined;
      print(a, joined);
      print(b, joined);
      return joined;
    }
    default: return arithmetic(op, a, b);
  }
}

bool is_less(const Value& a, const Value& b) { return std::is_lt(order_of(Operator::less, a, b)); }

}  // namespace halftape::jinja
