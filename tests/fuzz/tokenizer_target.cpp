#include <halftape/train/tokenizer.h>

#include <algorithm>

#include "core/text.h"
#include "fuzz/targets.h"
#include "support/resources.h"
#include "text/read_pipeline.h"
#include "text/text_file.h"
#include "text/utf8.h"

// The input is a tokenizer.json, a line of `---`, and a text.

namespace halftape::fuzz {
namespace {

void check_encoding(const train::Tokenizer& tokenizer, std::string_view text, const train::Tokens& tokens) {
  const train::Encoding encoding = tokenizer.encode_with_spans(text);
  require(encoding.tokens == tokens && encoding.spans.size() == tokens.size(), "each token has a span");
  for (const auto [begin, end] : encoding.spans)
    require(begin <= end && end <= text.size(), "a span is in the text");
  for (const std::int64_t token : tokens)
    require(token >= 0 && token < tokenizer.size(), "each token is known");
}

void check_streaming(const train::Tokenizer& tokenizer, const train::Tokens& tokens) {
  train::TextStream stream(tokenizer);
  std::string text;
  for (const std::int64_t token : tokens) text += stream.push(token);
  require(text + stream.finish() == tokenizer.decode(tokens, true), "a stream adds up to the decoded text");
  require(tokenizing::valid_length(text) == text.size(), "decoded text is UTF-8");
}

/// Blocks this small try nearly every place that the pipeline takes for a safe cut.
void check_cutting(std::string_view json, const std::string& text, const train::Tokens& whole) {
  static const ScratchFolder folder;
  const std::string path = folder.write("text", "\xEF\xBB\xBF" + text);
  const tokenizing::Pipeline pipeline = tokenizing::read_pipeline(json, "tokenizer");
  for (const std::size_t block_bytes : {4, 5, 7}) {
    train::Tokens tokens;
    const auto take = [&](auto part) { tokens.insert(tokens.end(), part.begin(), part.end()); };
    tokenizing::encode_text_file(pipeline, path, take, block_bytes);
    require(tokens == whole, "a file gives the tokens of its whole text");
  }
}

}  // namespace

bool try_tokenizer(std::string_view input) {
  const auto parts = cut_at(input, "\n---\n");
  const auto tokenizer = unless_refused([&] { return train::Tokenizer::from_json(parts.first); });
  if (!tokenizer) return false;
  const std::string text = with_lf_line_ends(std::string(parts.second));
  auto tokens = unless_refused([&] { return tokenizer->encode(text); });
  if (!tokens) return false;
  check_encoding(*tokenizer, text, *tokens);
  check_cutting(parts.first, std::string(parts.second), *tokens);
  check_streaming(*tokenizer, *tokens);
  std::ranges::reverse(*tokens);  // This breaks characters.
  check_streaming(*tokenizer, *tokens);
  return true;
}

}  // namespace halftape::fuzz
