#include "text/merges.h"

#include <bit>

#include "core/check.h"
#include "text/utf8.h"

namespace halftape::tokenizing {

Merges::Merges(const MergeList& list, const Vocabulary& vocabulary)
    : slots_(std::bit_ceil(2 * list.size() + 1)),
      results_(list.size()),
      edges_(vocabulary.id_limit()),
      joined_edges_(edge_classes * edge_classes) {
  for (TokenId id = 0; id < edges_.size(); ++id) {
    const std::string_view token = vocabulary.token(id).value_or("");
    if (token.empty()) continue;
    edges_[id].first = first_code_point(token) % edge_classes;
    edges_[id].last = first_code_point(last_character(token)) % edge_classes;
  }
  for (std::uint32_t rank = 0; rank < list.size(); ++rank) {
    const auto id_of = [&](std::string_view token) {
      const TokenId id = token.empty() ? no_token : vocabulary.find(token);
      check(id != no_token, "model.merges[", rank, "] needs the token '", token,
            "', which model.vocab lacks");
      return id;
    };
    const TokenId left = id_of(list.left(rank));
    const TokenId right = id_of(list.right(rank));
    results_[rank] = id_of(list.joined(rank));
    slots_[slot_of(left, right)] = {left, right, rank};  // A pair that is listed twice takes its later rank.
    joined_edges_[edge_pair(left, right)] = true;
  }
}

}  // namespace halftape::tokenizing
