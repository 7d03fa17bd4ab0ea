#pragma once

#include <halftape/train/tokenizer.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace halftape::tokenizing {

using train::TextSpan;

class Rewrite;

/// A part of the text on its way to becoming tokens, which knows the caller's bytes that it came from.
struct Piece {
  std::string_view text;
  /// Where `text` starts in the result of `rewrite`, or with none in the caller's text.
  std::size_t offset = 0;
  const Rewrite* rewrite = nullptr;

  Piece slice(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), offset + begin, rewrite};
  }
  TextSpan origin() const;
};

using TakePiece = std::function<void(const Piece&)>;

/// A piece with some of its bytes replaced. It must outlive the pieces of its result.
class Rewrite {
 public:
  explicit Rewrite(const Piece& source) : source_(source) {}
  Rewrite(const Rewrite&) = delete;
  Rewrite& operator=(const Rewrite&) = delete;

  /// Calls go from left to right.
  void replace(TextSpan span, std::string_view with);
  void replace_all(std::string_view what, std::string_view with);
  void prepend(std::string_view prefix) { replace({0, 0}, prefix); }
  /// Copies nothing if nothing was replaced.
  Piece finish();

  /// The caller's bytes behind a span of the result. A part of a replacement counts as all that it replaced.
  TextSpan origin(TextSpan span) const;

 private:
  struct Edit {
    TextSpan before;
    TextSpan after;
  };

  std::size_t consumed() const { return edits_.empty() ? 0 : edits_.back().before.end; }

  Piece source_;
  std::string result_;
  std::vector<Edit> edits_;
};

}  // namespace halftape::tokenizing
