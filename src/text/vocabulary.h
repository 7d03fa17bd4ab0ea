#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace halftape::tokenizing {

using TokenId = std::uint32_t;

inline constexpr TokenId no_token = UINT32_MAX;
inline constexpr TokenId max_tokens = 1 << 20;

/// Tokens' strings and ids, each found by the other. The strings share one buffer, as there are so many.
class Vocabulary {
 public:
  /// A string or an id that is already there is an error. The id is below `max_tokens`.
  void add(std::string_view token, TokenId id);

  /// `no_token` if it is absent.
  TokenId find(std::string_view token) const { return slots_[slot_of(token)]; }
  std::optional<std::string_view> token(std::int64_t id) const;

  std::size_t count() const { return count_; }
  /// One more than the largest id.
  std::size_t id_limit() const { return places_.size(); }
  std::size_t longest() const { return longest_; }

 private:
  struct Place {
    std::uint32_t begin = UINT32_MAX;
    std::uint32_t size = 0;
  };

  std::string_view text_of(TokenId id) const {
    return {strings_.data() + places_[id].begin, places_[id].size};
  }
  /// The slot that holds the token, or the free one where it belongs.
  std::size_t slot_of(std::string_view token) const;
  void grow();

  std::string strings_;
  std::vector<Place> places_;
  /// A hash table with linear probing, at most half full.
  std::vector<TokenId> slots_ = std::vector<TokenId>(16, no_token);
  std::size_t count_ = 0;
  std::size_t longest_ = 0;
};

}  // namespace halftape::tokenizing
