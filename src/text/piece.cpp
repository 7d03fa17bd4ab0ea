#include "text/piece.h"

#include <algorithm>

namespace halftape::tokenizing {

TextSpan Piece::origin() const {
  const TextSpan span{offset, offset + text.size()};
  return rewrite != nullptr ? rewrite->origin(span) : span;
}

void Rewrite::replace(TextSpan span, std::string_view with) {
  result_ += source_.slice(consumed(), span.begin).text;
  edits_.push_back({span, {result_.size(), result_.size() + with.size()}});
  result_ += with;
}

void Rewrite::replace_all(std::string_view what, std::string_view with) {
  const std::string_view text = source_.text;
  for (auto at = text.find(what, consumed()); at != std::string_view::npos; at = text.find(what, consumed()))
    replace({at, at + what.size()}, with);
}

Piece Rewrite::finish() {
  if (edits_.empty()) return source_;
  result_ += source_.text.substr(consumed());
  return {result_, 0, this};
}

TextSpan Rewrite::origin(TextSpan span) const {
  const auto source_of_byte = [&](std::size_t at) -> TextSpan {
    const auto later = std::partition_point(edits_.begin(), edits_.end(),
                                            [&](const Edit& e) { return e.after.begin <= at; });
    if (later == edits_.begin()) return {at, at + 1};
    const Edit& edit = *std::prev(later);
    if (at < edit.after.end) return edit.before;
    const std::size_t kept = edit.before.end + (at - edit.after.end);
    return {kept, kept + 1};
  };
  return source_.slice(source_of_byte(span.begin).begin, source_of_byte(span.end - 1).end).origin();
}

}  // namespace halftape::tokenizing
