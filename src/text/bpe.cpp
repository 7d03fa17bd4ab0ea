#include "text/bpe.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/check.h"
#include "text/byte_alphabet.h"
#include "text/utf8.h"

namespace halftape::tokenizing {
namespace {

constexpr std::size_t max_word_bytes = std::size_t{1} << 30;

std::string fallback_name(int byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'};
}

bool occurs_in_utf8(int byte) { return byte != 0xC0 && byte != 0xC1 && byte < 0xF5; }

}  // namespace

Bpe::Bpe(Vocabulary vocabulary, const MergeList& merges, BpeOptions options)
    : vocabulary_(std::move(vocabulary)), merges_(merges, vocabulary_), options_(std::move(options)) {
  if (options_.unknown_token) {
    unknown_ = vocabulary_.find(*options_.unknown_token);
    check(unknown_ != no_token, "model.unk_token is '", *options_.unknown_token,
          "', which model.vocab lacks");
  }
  for (int byte = 0; byte < 256; ++byte) {
    byte_tokens_[byte] = find_whole(std::string(1, static_cast<char>(byte)));
    fallback_tokens_[byte] = options_.byte_fallback ? vocabulary_.find(fallback_name(byte)) : no_token;
    // Where it needs both byte tokens and the unknown token, the reference writes them out of order.
    const bool has_token = byte_tokens_[byte] != no_token || fallback_tokens_[byte] != no_token;
    if (options_.byte_fallback && unknown_ != no_token && occurs_in_utf8(byte))
      check(has_token, "model.byte_fallback needs the token '", fallback_name(byte),
            "', which model.vocab lacks");
  }
}

std::span<const WordToken> Bpe::encode(std::string_view word, Workspace& workspace) const {
  check(word.size() <= max_word_bytes, "the text has over 1 GiB with no break between words");
  std::vector<WordToken>& tokens = workspace.tokens_;
  tokens.clear();
  if (const TokenId whole = options_.ignore_merges ? find_whole(word) : no_token; whole != no_token) {
    tokens.push_back({whole, 0, static_cast<std::uint32_t>(word.size())});
    return tokens;
  }
  split(word, tokens);
  // With no pre-tokeniser a word is the whole text. Merging it in runs keeps the queue short.
  for (std::size_t begin = 0, end = 1; end <= tokens.size(); ++end) {
    if (end < tokens.size() && merges_.may_join(tokens[end - 1].id, tokens[end].id)) continue;
    if (end - begin > 1) merge(std::span(tokens).subspan(begin, end - begin), workspace);
    begin = end;
  }
  std::erase_if(tokens, [](const WordToken& token) { return token.id == no_token; });
  return tokens;
}

bool Bpe::always_separates(std::string_view left, std::string_view right) const {
  std::vector<WordToken> before;
  std::vector<WordToken> after;
  split(left, before);
  split(right, after);
  return !options_.ignore_merges && !before.empty() && !after.empty() && before.back().id != unknown_ &&
         !merges_.may_join(before.back().id, after.front().id);
}

TokenId Bpe::find_whole(std::string_view word) const {
  if (word.size() > vocabulary_.longest()) return no_token;
  return options_.byte_level ? vocabulary_.find(spell_bytes(word)) : vocabulary_.find(word);
}

void Bpe::split(std::string_view word, std::vector<WordToken>& tokens) const {
  bool follows_unknown = false;
  for (std::uint32_t begin = 0, end = 0; begin < word.size(); begin = end) {
    const std::string_view unit =
        options_.byte_level ? word.substr(begin, 1) : first_character(word.substr(begin));
    end = begin + unit.size();
    const TokenId id =
        unit.size() == 1 ? byte_tokens_[static_cast<unsigned char>(unit[0])] : find_whole(unit);
    const bool is_unknown = id == no_token && !add_fallback(unit, begin, tokens) && unknown_ != no_token;
    if (is_unknown && follows_unknown && options_.fuse_unknown) {
      tokens.back().end = end;
    } else if (is_unknown || id != no_token) {
      tokens.push_back({is_unknown ? unknown_ : id, begin, end});
    }
    follows_unknown = is_unknown;
  }
}

bool Bpe::add_fallback(std::string_view unit, std::uint32_t begin, std::vector<WordToken>& tokens) const {
  const std::string bytes = options_.byte_level ? spell_bytes(unit) : std::string(unit);
  if (std::ranges::any_of(bytes, [&](unsigned char byte) { return fallback_tokens_[byte] == no_token; }))
    return false;
  const std::uint32_t end = begin + unit.size();
  for (const unsigned char byte : bytes) tokens.push_back({fallback_tokens_[byte], begin, end});
  return true;
}

void Bpe::merge(std::span<WordToken> tokens, Workspace& workspace) const {
  const auto count = static_cast<std::uint32_t>(tokens.size());
  std::vector<Workspace::Link>& links = workspace.links_;
  std::vector<std::uint64_t>& queue = workspace.queue_;
  const auto offer = [&](std::uint32_t at) {
    Workspace::Link& link = links[at];
    link.rank = link.next < count ? merges_.rank(tokens[at].id, tokens[link.next].id) : Merges::never;
    if (link.rank == Merges::never) return;
    queue.push_back(std::uint64_t{link.rank} << 32 | at);
    std::push_heap(queue.begin(), queue.end(), std::greater());
  };

  links.resize(count);
  for (std::uint32_t at = 0; at < count; ++at) {
    links[at] = {at - 1, at + 1, Merges::never};
    offer(at);
  }
  while (!queue.empty()) {
    std::pop_heap(queue.begin(), queue.end(), std::greater());
    const auto rank = static_cast<std::uint32_t>(queue.back() >> 32);
    const auto at = static_cast<std::uint32_t>(queue.back());
    queue.pop_back();
    if (links[at].rank != rank) continue;  // One of the pair has merged since it was queued.

    const std::uint32_t absorbed = links[at].next;
    tokens[at] = {merges_.result(rank), tokens[at].begin, tokens[absorbed].end};
    tokens[absorbed].id = no_token;
    links[absorbed].rank = Merges::never;
    links[at].next = links[absorbed].next;
    if (links[at].next < count) links[links[at].next].previous = at;
    if (at > 0) offer(links[at].previous);
    offer(at);
  }
}

}  // namespace halftape::tokenizing
