#include "text/answers.h"

#include <algorithm>
#include <span>

namespace halftape::chatting {
namespace {

struct Header {
  std::size_t end;
  bool is_whole;
};

/// Follows the rendering from `from`, the end of the text before the answer, for as long as it agrees with
/// what the template writes after that text to prompt for the answer. Only these two stretches of the
/// template's own text are compared, so it does not matter how else the two renderings differ.
std::optional<Header> header_of(std::size_t message, const BoundChat& bound, std::string_view rendering,
                                std::size_t from) {
  jinja::Text prompt;
  try {
    prompt = bound.render(message, true);
  } catch (const Error&) {
    return std::nullopt;  // A template may refuse the start of a chat that it accepts whole.
  }
  const std::string_view ending = prompt.view().substr(prompt.runs().empty() ? 0 : prompt.runs().back().end);
  const std::size_t agreed = std::ranges::mismatch(ending, rendering.substr(from)).in1 - ending.begin();
  return Header{from + agreed, agreed == ending.size()};
}

/// For an empty message that the template tested and did not write, although it may have written its turn.
std::optional<Answer> unwritten_answer(std::int64_t message, const BoundChat& bound,
                                       const jinja::Text& rendering) {
  const std::span runs(rendering.runs());
  std::size_t next = runs.size();
  while (next > 0 && (message_of(runs[next - 1]) > message || runs[next - 1].origin == tools_origin)) --next;
  const std::size_t limit = next < runs.size() ? runs[next].begin : rendering.size();
  const auto header =
      header_of(message, bound, rendering.view().substr(0, limit), next > 0 ? runs[next - 1].end : 0);
  if (!header || !header->is_whole) return std::nullopt;
  return Answer{header->end, {header->end, header->end}, limit};
}

Answer written_answer(std::size_t first_run, std::string_view content, const BoundChat& bound,
                      const jinja::Text& rendering) {
  const std::span runs(rendering.runs());
  const jinja::Run& first = runs[first_run];
  const std::int64_t message = message_of(first);
  std::size_t next = first_run;
  while (next < runs.size() && message_of(runs[next]) == message) ++next;
  Answer answer{first.begin,
                {first.begin, runs[next - 1].end},
                next < runs.size() ? runs[next].begin : rendering.size()};

  // Before a tool call or a think block the template writes an opening, which the model must learn to write.
  const std::string_view written = rendering.view().substr(first.begin, first.end - first.begin);
  if (first.origin != content_origin(message) || jinja::strip(written) != jinja::strip(content)) {
    const std::size_t from = first_run > 0 ? runs[first_run - 1].end : 0;
    if (const auto header = header_of(message, bound, rendering.view().substr(0, first.begin), from))
      answer.begin = header->end;
  }
  return answer;
}

}  // namespace

std::vector<Answer> find_answers(const train::Chat& chat, std::size_t first, const BoundChat& bound,
                                 const jinja::Text& rendering) {
  std::vector<std::optional<std::size_t>> first_runs(chat.messages.size());
  for (std::size_t i = rendering.runs().size(); i-- > 0;) {
    if (const jinja::Run& run = rendering.runs()[i]; run.origin != tools_origin)
      first_runs[message_of(run)] = i;
  }
  std::vector<Answer> answers;
  for (std::size_t i = first; i < chat.messages.size(); ++i) {
    const train::Message& message = chat.messages[i];
    if (message.role != "assistant") continue;
    if (const auto first_run = first_runs[i]) {
      answers.push_back(written_answer(*first_run, message.content, bound, rendering));
    } else if (jinja::strip(message.content).empty()) {
      if (const auto answer = unwritten_answer(i, bound, rendering)) answers.push_back(*answer);
    }
  }
  return answers;
}

AnswerTokens tokens_of(const Answer& answer, std::string_view rendering, const train::Encoding& encoding,
                       const train::TextFormat& format) {
  const auto& [tokens, spans] = encoding;
  const auto first_past = [&](std::size_t offset) -> std::size_t {
    return std::ranges::upper_bound(encoding.spans, offset, {}, &train::TextSpan::end) -
           encoding.spans.begin();
  };
  const auto first_from = [&](std::size_t offset) -> std::size_t {
    return std::ranges::lower_bound(encoding.spans, offset, {}, &train::TextSpan::begin) -
           encoding.spans.begin();
  };
  const auto is_special = [&](std::size_t i) { return format.tokenizer().is_special(encoding.tokens[i]); };
  const auto is_end = [&](std::size_t i) {
    return std::ranges::count(format.end_tokens(), encoding.tokens[i]) > 0;
  };
  const std::size_t own_begin = first_past(answer.own.begin);
  const std::size_t own_end = first_past(answer.own.end);
  const std::size_t limit = first_from(answer.limit);

  // A token that merges the header's last bytes with the answer's first is learnt, as is a space that the
  // tokenizer adds between them. The end of an earlier turn is not, nor is a special token that has only
  // swallowed the answer's leading spaces.
  std::size_t begin = std::min(first_past(answer.begin), first_from(answer.begin));
  if (begin < tokens.size() && spans[begin].begin < answer.begin && is_special(begin) &&
      jinja::strip(rendering.substr(answer.begin, spans[begin].end - answer.begin)).empty())
    ++begin;
  for (std::size_t i = begin; i < own_begin; ++i) {
    if (is_end(i)) begin = i + 1;
  }

  // The answer closes with its first end token, or failing that with the first special token after its text.
  for (std::size_t i = begin; i < limit; ++i) {
    if (is_end(i) && (i >= own_end || is_special(i))) return {begin, i + 1, tokens[i]};
  }
  for (std::size_t i = std::max(begin, own_end); i < limit; ++i) {
    if (is_special(i)) return {begin, i + 1, tokens[i]};
  }
  return {begin, answer.own.end > answer.begin ? first_from(answer.own.end) : begin, std::nullopt};
}

}  // namespace halftape::chatting
