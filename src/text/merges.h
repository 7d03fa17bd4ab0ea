#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/vocabulary.h"

namespace halftape::tokenizing {

/// Merges as a file lists them, which may be before its vocabulary.
class MergeList {
 public:
  /// The left token of a merge, and on the next call its right one.
  void add_half(std::string_view token) { ends_.push_back((strings_ += token).size()); }

  std::size_t halves() const { return ends_.size() - 1; }
  std::size_t size() const { return halves() / 2; }
  std::string_view left(std::size_t rank) const { return between(2 * rank, 2 * rank + 1); }
  std::string_view right(std::size_t rank) const { return between(2 * rank + 1, 2 * rank + 2); }
  std::string_view joined(std::size_t rank) const { return between(2 * rank, 2 * rank + 2); }

 private:
  std::string_view between(std::size_t first, std::size_t last) const {
    return std::string_view(strings_).substr(ends_[first], ends_[last] - ends_[first]);
  }

  std::string strings_;
  std::vector<std::uint32_t> ends_ = {0};
};

/// Which pairs of tokens merge, into what, and in which order.
class Merges {
 public:
  static constexpr std::uint32_t never = UINT32_MAX;

  Merges(const MergeList& list, const Vocabulary& vocabulary);

  /// The lowest rank merges first.
  std::uint32_t rank(TokenId left, TokenId right) const { return slots_[slot_of(left, right)].rank; }
  TokenId result(std::uint32_t rank) const { return results_[rank]; }

  /// False only if no merge joins a token that ends like `left` to one that starts like `right`. What lies on
  /// the two sides of such a pair can be merged apart.
  bool may_join(TokenId left, TokenId right) const { return joined_edges_[edge_pair(left, right)]; }

 private:
  struct Slot {
    TokenId left = no_token;
    TokenId right = no_token;
    std::uint32_t rank = never;
  };

  /// A token's first and last code point, modulo `edge_classes`.
  struct Edges {
    std::uint16_t first = 0;
    std::uint16_t last = 0;
  };
  static constexpr std::size_t edge_classes = 1021;

  std::size_t slot_of(TokenId left, TokenId right) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t slot = ((std::uint64_t{left} * max_tokens + right) * 0x9E3779B97F4A7C15 >> 39) & mask;
    while (slots_[slot].rank != never && (slots_[slot].left != left || slots_[slot].right != right))
      slot = (slot + 1) & mask;
    return slot;
  }

  std::size_t edge_pair(TokenId left, TokenId right) const {
    return edges_[left].last * edge_classes + edges_[right].first;
  }

  /// A hash table with linear probing, at most half full.
  std::vector<Slot> slots_;
  std::vector<TokenId> results_;
  std::vector<Edges> edges_;
  std::vector<bool> joined_edges_;
};

}  // namespace halftape::tokenizing
