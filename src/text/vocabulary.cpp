#include "text/vocabulary.h"

#include <algorithm>
#include <utility>

#include "core/check.h"

namespace halftape::tokenizing {

void Vocabulary::add(std::string_view token, TokenId id) {
  if (2 * count_ >= slots_.size()) grow();
  TokenId& slot = slots_[slot_of(token)];
  check(slot == no_token, "the token '", token, "' is given twice");
  if (const auto other = this->token(id))
    fail("the tokens '", *other, "' and '", token, "' share the id ", id);
  slot = id;
  if (id >= places_.size()) places_.resize(id + 1);
  places_[id] = {static_cast<std::uint32_t>(strings_.size()), static_cast<std::uint32_t>(token.size())};
  strings_ += token;
  ++count_;
  longest_ = std::max(longest_, token.size());
}

std::optional<std::string_view> Vocabulary::token(std::int64_t id) const {
  if (id < 0 || id >= std::ssize(places_) || places_[id].begin == Place().begin) return std::nullopt;
  return text_of(id);
}

std::size_t Vocabulary::slot_of(std::string_view token) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>()(token) & mask;
  while (slots_[slot] != no_token && text_of(slots_[slot]) != token) slot = (slot + 1) & mask;
  return slot;
}

void Vocabulary::grow() {
  for (const TokenId id : std::exchange(slots_, std::vector<TokenId>(2 * slots_.size(), no_token)))
    if (id != no_token) slots_[slot_of(text_of(id))] = id;
}

}  // namespace halftape::tokenizing
