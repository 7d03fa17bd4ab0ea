#include "cli/cards.h"

#include <halftape/memory.h>

#include <algorithm>
#include <vector>

#include "core/text.h"

namespace halftape::cli {
namespace {

const std::vector<Card>& known_cards() {
  static const std::vector<Card> cards{
      {"t4", 15 * GiB, 75, 65e12, 12e9},        {"rtx3060", 12 * GiB, 86, 25e12, 25e9},
      {"rtx3070", 8 * GiB, 86, 41e12, 25e9},    {"rtx3080", 10 * GiB, 86, 60e12, 25e9},
      {"rtx3090", 24 * GiB, 86, 71e12, 25e9},   {"rtx4060", 8 * GiB, 89, 30e12, 12e9},
      {"rtx4070", 12 * GiB, 89, 58e12, 25e9},   {"rtx4080", 16 * GiB, 89, 97e12, 25e9},
      {"rtx4090", 24 * GiB, 89, 165e12, 25e9},  {"rtx5080", 16 * GiB, 120, 113e12, 50e9},
      {"rtx5090", 32 * GiB, 120, 210e12, 50e9}, {"l4", 22 * GiB, 89, 121e12, 25e9},
      {"a100", 40 * GiB, 80, 312e12, 25e9},     {"h100", 79 * GiB, 90, 989e12, 50e9}};
  return cards;
}

}  // namespace

std::size_t Card::budget_bytes() const {
  return memory_bytes - std::min(memory_bytes, std::max(512 * MiB, memory_bytes / 20));
}

Card usual_card() { return *std::ranges::find(known_cards(), "rtx4090", &Card::name); }

Card card_named(const std::string& text) {
  std::string name = lower_case(text);
  std::erase_if(name, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  std::vector<std::string> names;
  for (const Card& card : known_cards()) {
    if (card.name == name || card.name == "rtx" + name) return card;
    names.push_back(card.name);
  }
  Card sized = usual_card();
  try {
    sized.memory_bytes = parse_bytes(text);
  } catch (const Error&) {
    sized.memory_bytes = 0;
  }
  check(sized.budget_bytes() > 0, "expected a size above 512MiB, such as 8GB, or one of ",
        listing(names, names.size()), ", got '", text, "'");
  return sized;
}

}  // namespace halftape::cli
