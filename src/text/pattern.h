#pragma once

#include <halftape/train/tokenizer.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace halftape::tokenizing {

/// A regular expression as tokenizer files write them, for valid UTF-8. It never matches an empty text.
class Pattern {
 public:
  /// For a pattern that is known to take linear time.
  static Pattern trusted(std::string_view source) { return {source, false}; }
  /// Its work is counted, and a search that needs more than linear time ends with an error.
  static Pattern untrusted(std::string_view source) { return {source, true}; }
  static Pattern literal(std::string_view text);

  void for_each_match(std::string_view text, const std::function<void(train::TextSpan)>& take) const;
  bool is_found_in(std::string_view text) const;

 private:
  Pattern(std::string_view source, bool counts_work);

  std::string source_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace halftape::tokenizing
