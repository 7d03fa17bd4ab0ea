#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>

#include "core/check.h"
#include "text/pattern_dialect.h"
#include "text/utf8.h"

namespace halftape::tokenizing {
namespace {

constexpr std::size_t max_pattern_bytes = 4096;
constexpr std::uint32_t max_backtracking_kib = 16 << 10;

template <class T>
std::unique_ptr<T, void (*)(T*)> owned_by_pcre2(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// The work that all searches of one text may do. PCRE2's own limit starts afresh at each position, and does
/// not count the bytes that a repeat runs over, so it lets quadratic patterns through.
class SearchBudget {
 public:
  explicit SearchBudget(std::size_t bytes) : steps_left_(256 * (static_cast<std::int64_t>(bytes) + 64)) {}

  /// PCRE2 calls this before each item of an untrusted pattern.
  static int charge(pcre2_callout_block* item, void* budget) {
    auto& self = *static_cast<SearchBudget*>(budget);
    const auto position = static_cast<std::int64_t>(item->current_position);
    self.steps_left_ -= 1 + std::max<std::int64_t>(position - self.position_, 0);
    self.position_ = position;
    return self.steps_left_ >= 0 ? 0 : PCRE2_ERROR_MATCHLIMIT;
  }

 private:
  std::int64_t steps_left_;
  std::int64_t position_ = 0;
};

}  // namespace

Pattern::Pattern(std::string_view source, bool counts_work) : source_(source) {
  check(source.size() <= max_pattern_bytes, "a pattern of ", source.size(), " bytes is over the limit of ",
        max_pattern_bytes);
  const std::string translated = in_pcre2_dialect(source);
  const auto context = owned_by_pcre2(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  const std::uint32_t options =
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | (counts_work ? PCRE2_AUTO_CALLOUT : 0);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  code_ = {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(), options, &error,
                         &error_offset, context.get()),
           pcre2_code_free};
  if (!code_) fail("the pattern '", source, "' is not valid: ", pcre2_message(error));

  std::uint32_t matches_empty = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  check(matches_empty == 0, "the pattern '", source, "' can match an empty text, which is not supported");
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // If it fails, PCRE2 interprets the pattern.
}

Pattern Pattern::literal(std::string_view text) {
  std::string escaped;
  for (; !text.empty(); text.remove_prefix(first_character(text).size()))
    escaped += concat("\\x{", std::hex, static_cast<std::uint32_t>(first_code_point(text)), '}');
  return trusted(escaped);
}

void Pattern::for_each_match(std::string_view text, const std::function<void(train::TextSpan)>& take) const {
  const auto match = owned_by_pcre2(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto context = owned_by_pcre2(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  SearchBudget budget(text.size());
  pcre2_set_callout(context.get(), SearchBudget::charge, &budget);
  pcre2_set_match_limit(context.get(), UINT32_MAX);
  pcre2_set_heap_limit(context.get(), max_backtracking_kib);
  const PCRE2_SIZE* const found = pcre2_get_ovector_pointer(match.get());
  for (std::size_t from = 0; from < text.size(); from = found[1]) {
    const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, match.get(), context.get());
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result < 0)
      fail("the tokenizer's pattern '", source_,
           "' backtracks too much on this text: ", pcre2_message(result));
    take({found[0], found[1]});
  }
}

bool Pattern::is_found_in(std::string_view text) const {
  bool found = false;
  for_each_match(text, [&](train::TextSpan) { found = true; });
  return found;
}

}  // namespace halftape::tokenizing
