#include <halftape/memory.h>

#include <cmath>
#include <utility>

#include "core/text.h"

// Sizes as people read and type them.

namespace halftape {

std::string format_bytes(std::size_t bytes) {
  for (const auto& [unit, name] : {std::pair{GiB, " GiB"}, {MiB, " MiB"}, {KiB, " KiB"}}) {
    const double count = static_cast<double>(bytes) / static_cast<double>(unit);
    if (bytes >= unit) return decimals(count, 1) + name;
  }
  return concat(bytes, " B");
}

std::size_t parse_bytes(std::string_view text) {
  std::string word = lower_case(text);
  word.erase(0, word.find_first_not_of(" \t"));
  double count = -1;
  const char* end = std::from_chars(word.data(), word.data() + word.size(), count).ptr;
  std::string unit = word.substr(end - word.data());
  std::erase_if(unit, [](char c) { return std::isspace(c, std::locale::classic()); });

  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  const std::string ending = unit.substr(power > 0 ? 1 : 0);
  const bool known = ending.empty() || ending == "b" || (power > 0 && (ending == "i" || ending == "ib"));
  const double bytes = count * std::pow(ending == "b" ? 1000 : 1024, power);
  check(known && !std::signbit(bytes) && std::isfinite(count),
        "expected a size such as 2GiB, 2.5 GB or 800m, got '", text, "'");
  check(bytes < 0x1p60, "expected a size below the limit of 2^60 bytes, got '", text, "'");
  return std::llround(bytes);
}

}  // namespace halftape
