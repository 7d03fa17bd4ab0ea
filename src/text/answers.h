#pragma once

#include <optional>
#include <vector>

#include "text/chat_template.h"

namespace halftape::chatting {

/// Where an assistant's message lies in a rendering. Each field is an offset in bytes.
struct Answer {
  /// Where the model would start to write.
  std::size_t begin;
  /// The message's own text, from its first byte to its last. The template may wrap a tool call in more.
  train::TextSpan own;
  /// Where another message's text starts, or the rendering ends.
  std::size_t limit;
};

/// The assistant's messages from `first` on, but for those that the template leaves out.
std::vector<Answer> find_answers(const train::Chat& chat, std::size_t first, const BoundChat& bound,
                                 const jinja::Text& rendering);

/// The positions of an answer's tokens, from `begin` up to but not including `end`.
struct AnswerTokens {
  std::size_t begin;
  std::size_t end;
  /// The last of them, unless the template ends the answer with no special token.
  std::optional<std::int64_t> closing;
};

AnswerTokens tokens_of(const Answer& answer, std::string_view rendering, const train::Encoding& encoding,
                       const train::TextFormat& format);

}  // namespace halftape::chatting
