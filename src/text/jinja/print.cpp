#include "text/jinja/print.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "text/jinja/budget.h"
#include "text/jinja/operators.h"

namespace halftape::jinja {
namespace {

/// The fewest digits that read back, laid out as Python does.
std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool is_fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits{};
  const auto format = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  return is_fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

void append_escape(std::string& out, char letter, char32_t code, int digits) {
  out += {'\\', letter};
  while (digits-- > 0) out += "0123456789abcdef"[(code >> (4 * digits)) & 15];
}

/// Whether `c` is one of `characters`, and so was written as a backslash and its letter.
bool append_short_escape(std::string& out, char32_t c, std::u32string_view characters,
                         std::string_view letters) {
  const std::size_t at = characters.find(c);
  if (at != std::u32string_view::npos) out += {'\\', letters[at]};
  return at != std::u32string_view::npos;
}

void print_literal(const Text& text, Text& out) {
  const auto has = [&](char c) { return text.view().find(c) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  const Text escaped = text.rewritten([&](char32_t c, std::size_t, std::string& bytes) {
    if (append_short_escape(bytes, c, U"\\\n\r\t", "\\nrt")) return;
    if (c == static_cast<char32_t>(quote[0])) bytes += '\\';
    if (is_printable(c)) return append_character(bytes, c);
    if (c > 0xFFFF) return append_escape(bytes, 'U', c, 8);
    c > 0xFF ? append_escape(bytes, 'u', c, 4) : append_escape(bytes, 'x', c, 2);
  });
  out.append(quote).append(escaped).append(quote);
}

/// Python's `repr`, which is how a list or a dict prints its items.
void print_item(const Value& value, Text& out) {
  check(value.text() == nullptr || !value.text()->is_markup,
        "printing a 'safe' string inside a list is not supported");
  if (value.text() != nullptr) return print_literal(*value.text(), out);
  if (value.is<Undefined>()) out.append("Undefined");
  print(value, out);
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    if (const Text* text = value.text()) {
      write_string(*text);
    } else if (const Dict* dict = value.dict()) {
      Values pairs = pairs_of(*dict);
      if (style_.sort_keys) std::ranges::stable_sort(pairs, is_less);
      write_items("{", pairs, &JsonWriter::write_pair, "}");
    } else if (const List* list = value.list(); list != nullptr && list->kind <= Sequence::tuple) {
      write_items("[", list->items, &JsonWriter::write, "]");
    } else {
      out_.append(scalar_text(value));
    }
  }

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return is_true(value) ? "true" : "false";
    if (value.is<std::int64_t>()) return std::to_string(*value.as<std::int64_t>());
    if (!value.is<double>()) fail("tojson cannot write ", describe(value));
    const double number = *value.as<double>();
    if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
    return std::isnan(number) ? "NaN" : float_text(number);
  }

  void write_string(const Text& text) {
    const Text escaped = text.rewritten([&](char32_t c, std::size_t, std::string& bytes) {
      if (c >= ' ' && c != '"' && c != '\\' && (c < 0x7F || !style_.only_ascii))
        return append_character(bytes, c);
      if (append_short_escape(bytes, c, U"\"\\\n\r\t\b\f", "\"\\nrtbf")) return;
      if (c > 0xFFFF) append_escape(bytes, 'u', 0xD800 + ((c - 0x10000) >> 10), 4);
      append_escape(bytes, 'u', c > 0xFFFF ? 0xDC00 + (c & 0x3FF) : c, 4);
    });
    out_.append("\"").append(escaped).append("\"");
  }

  void write_pair(const Value& pair) {
    const Value& key = pair.list()->items[0];
    key.text() != nullptr ? write_string(*key.text()) : write_string(Text(scalar_text(key)));
    out_.append(style_.key_separator);
    write(pair.list()->items[1]);
  }

  void write_items(const char* open, const Values& items, void (JsonWriter::*write_item)(const Value&),
                   const char* close) {
    out_.append(open);
    ++depth_;
    for (const Value& item : items) {
      if (&item != items.data()) out_.append(style_.item_separator);
      start_line();
      (this->*write_item)(item);
    }
    --depth_;
    if (!items.empty()) start_line();
    out_.append(close);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < depth_; ++i) out_.append(*style_.indent);
  }

  const JsonStyle& style_;
  Text& out_;
  int depth_ = 0;
};

}  // namespace

void print(const Value& value, Text& out) {
  if (const Text* text = value.text()) {
    out.append(*text);
  } else if (const List* list = value.list(); list != nullptr && list->kind <= Sequence::tuple) {
    const bool is_tuple = list->kind == Sequence::tuple;
    out.append(is_tuple ? "(" : "[");
    for (const Value& item : list->items)
      print_item(item, out.append(&item != list->items.data() ? ", " : ""));
    out.append(is_tuple && list->items.size() == 1 ? "," : "").append(is_tuple ? ")" : "]");
  } else if (const Dict* dict = value.dict()) {
    out.append("{");
    for (const auto& entry : dict->entries) {
      print_item(entry.first, out.append(&entry != dict->entries.data() ? ", " : ""));
      print_item(entry.second, out.append(": "));
    }
    out.append("}");
  } else if (value.is<None>()) {
    out.append("None");
  } else if (value.is<bool>()) {
    out.append(is_true(value) ? "True" : "False");
  } else if (value.is<std::int64_t>()) {
    out.append(std::to_string(*value.as<std::int64_t>()));
  } else if (value.is<double>()) {
    out.append(float_text(*value.as<double>()));
  } else if (!value.is<Undefined>()) {
    fail("printing ", describe(value), " is not supported");
  }
}

Text printed(const Value& value) {
  Text text;
  text.is_markup = value.text() != nullptr && value.text()->is_markup;
  print(value, text);
  return text;
}

Text as_json(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(style, text).write(value);
  return text;
}

}  // namespace halftape::jinja
