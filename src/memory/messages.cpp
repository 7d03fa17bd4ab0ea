#include <halftape/memory.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/text.h"

namespace halftape {
namespace {

const char* advice(const OutOfMemory::Details& details) {
  const std::size_t model = details.live[MemoryCategory::weights] + details.live[MemoryCategory::gradients] +
                            details.live[MemoryCategory::optimizer];
  const bool model_dominates = model > details.live_bytes - model + details.requested_bytes;
  if (model_dominates) return "Try a smaller model, freezing some weights, or an optimiser with less state";
  return "Try a smaller batch with gradient accumulation, more recomputation, mixed precision or a smaller "
         "model";
}

std::string describe(const OutOfMemory::Details& details) {
  return concat("out of memory on ", details.device,
                details.scope.empty() ? "" : " in '" + details.scope + "'", ": asked for ",
                format_bytes(details.requested_bytes), " with ", format_bytes(details.live_bytes), " live (",
                to_string(details.live), "), ", format_bytes(details.cached_bytes), " cached and ",
                format_bytes(details.free_bytes), " free",
                details.limit_bytes ? ", under a limit of " + format_bytes(*details.limit_bytes) : "", ". ",
                advice(details), ".");
}

}  // namespace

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
  std::erase_if(unit, [](unsigned char c) { return std::isspace(c) != 0; });

  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  const std::string ending = unit.substr(power > 0 ? 1 : 0);
  const bool known = ending.empty() || ending == "b" || (power > 0 && (ending == "i" || ending == "ib"));
  const double bytes = count * std::pow(ending == "b" ? 1000 : 1024, power);
  check(known && !std::signbit(bytes) && std::isfinite(count),
        "expected a size such as 2GiB, 2.5 GB or 800m, got '", text, "'");
  check(bytes < 0x1p60, "expected a size below the limit of 2^60 bytes, got '", text, "'");
  return std::llround(bytes);
}

std::string_view to_string(MemoryCategory category) {
  constexpr std::array names{"weights", "gradients", "optimizer", "activations", "workspace"};
  return names.at(static_cast<std::size_t>(category));
}

std::string to_string(const MemoryBreakdown& breakdown) {
  std::string text;
  for (const MemoryCategory category : memory_categories) {
    text += concat(text.empty() ? "" : ", ", to_string(category), ' ', format_bytes(breakdown[category]));
  }
  return text;
}

OutOfMemory::OutOfMemory(Details details) : Error(describe(details)), details_(std::move(details)) {}

}  // namespace halftape
