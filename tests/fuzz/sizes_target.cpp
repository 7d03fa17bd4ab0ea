#include <halftape/memory.h>

#include <cctype>
#include <cmath>
#include <cstdlib>
#include <map>

#include "fuzz/targets.h"

// The input is a size as someone might type it.

namespace halftape::fuzz {
namespace {

constexpr long double size_limit = 0x1p60L;

/// By the C library and a table, in more precision than the parser has.
std::optional<long double> size_spelt(std::string_view text) {
  static const std::map<std::string, long double> units{
      {"", 1},         {"b", 1},  //
      {"k", 0x1p10},   {"ki", 0x1p10}, {"kib", 0x1p10}, {"kb", 1e3},    {"m", 0x1p20},   {"mi", 0x1p20},
      {"mib", 0x1p20}, {"mb", 1e6},    {"g", 0x1p30},   {"gi", 0x1p30}, {"gib", 0x1p30}, {"gb", 1e9},
      {"t", 0x1p40},   {"ti", 0x1p40}, {"tib", 0x1p40}, {"tb", 1e12}};
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  const std::string number(text.substr(0, text.find_first_not_of("0123456789.eE+-")));
  char* end = nullptr;
  const long double count = std::strtold(number.c_str(), &end);
  if (number.empty() || *end != '\0' || number[0] == '+' || number[0] == '-') return std::nullopt;

  std::string unit;
  for (const unsigned char c : text.substr(number.size())) {
    if (std::isspace(c) == 0) unit += static_cast<char>(std::tolower(c));
  }
  return units.contains(unit) ? std::optional(count * units.at(unit)) : std::nullopt;
}

}  // namespace

bool try_sizes(std::string_view input) {
  const std::optional<long double> exact = size_spelt(input);
  const std::optional<std::size_t> bytes = unless_refused([&] { return parse_bytes(input); });
  if (!bytes) {
    // A number too small for a double may be refused, and one next to the limit may round up to it.
    require(!exact || *exact < 1e-300L || *exact > size_limit * (1 - 0x1p-51L), "a valid size is accepted");
    return false;
  }
  require(exact.has_value(), "only a valid size is accepted");
  const auto read = static_cast<long double>(*bytes);
  require(read < size_limit && std::abs(read - *exact) <= 0.5L + *exact * 0x1p-51L, "it is the size spelt");
  if (read < size_limit / 2)
    require(std::abs(parse_bytes(format_bytes(*bytes)) - read) <= read / 20, "a printed size reads back");
  return true;
}

}  // namespace halftape::fuzz
