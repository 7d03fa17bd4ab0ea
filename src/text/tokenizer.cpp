#include <halftape/train/tokenizer.h>

#include <utility>

#include "core/check.h"
#include "io/file.h"
#include "text/read_pipeline.h"
#include "text/text_file.h"
#include "text/utf8.h"

namespace halftape::train {
namespace {

void check_text_to_encode(std::string_view text, std::span<const TextSpan> plain) {
  const std::size_t valid = tokenizing::valid_length(text);
  check(valid == text.size(), "encode: the text is not UTF-8 at byte ", valid);
  std::size_t reached = 0;
  for (const auto [begin, end] : plain) {
    check(reached <= begin && begin <= end && end <= text.size(), "encode: the plain span from ", begin,
          " to ", end, " is out of order, or outside the text's ", text.size(), " bytes");
    reached = end;
  }
}

Encoding encode_in_frame(const tokenizing::Pipeline& pipeline, std::string_view text,
                         const EncodeOptions& options, bool with_spans) {
  check_text_to_encode(text, options.plain);
  Encoding encoding;
  const auto add_frame = [&](const Tokens& tokens, std::size_t at) {
    if (!options.add_special_tokens) return;
    encoding.tokens.insert(encoding.tokens.end(), tokens.begin(), tokens.end());
    if (with_spans) encoding.spans.resize(encoding.tokens.size(), {at, at});
  };
  add_frame(pipeline.frame.before, 0);
  pipeline.encode(text, options.plain, encoding.tokens, with_spans ? &encoding.spans : nullptr);
  add_frame(pipeline.frame.after, text.size());
  return encoding;
}

}  // namespace

Tokenizer Tokenizer::from_file(const std::filesystem::path& path) {
  return from_json(io::read_file(path, tokenizing::max_tokenizer_bytes), concat(path));
}

Tokenizer Tokenizer::from_json(std::string_view json, const std::string& name) {
  Tokenizer tokenizer;
  tokenizer.pipeline_ = std::make_shared<const tokenizing::Pipeline>(tokenizing::read_pipeline(json, name));
  return tokenizer;
}

Tokens Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return encode_in_frame(*pipeline_, text, options, false).tokens;
}

Encoding Tokenizer::encode_with_spans(std::string_view text, const EncodeOptions& options) const {
  return encode_in_frame(*pipeline_, text, options, true);
}

void Tokenizer::encode_file(const std::filesystem::path& path,
                            const std::function<void(std::span<const std::int64_t>)>& take) const {
  tokenizing::encode_text_file(*pipeline_, path, take);
}

std::string Tokenizer::decode(std::span<const std::int64_t> tokens, bool skip_special_tokens) const {
  std::string text;
  tokenizing::Decoding decoding(pipeline_->decoder);
  for (const std::int64_t id : tokens) {
    const std::optional<std::string_view> token = pipeline_->token(id);
    if (token && !(skip_special_tokens && is_special(id))) decoding.push(*token, text);
  }
  decoding.finish(text);
  return text;
}

std::int64_t Tokenizer::size() const { return pipeline_->size(); }

std::optional<std::int64_t> Tokenizer::id_of(std::string_view token) const {
  for (const tokenizing::Vocabulary* vocabulary : {&pipeline_->added, &pipeline_->model.vocabulary()})
    if (const tokenizing::TokenId id = vocabulary->find(token); id != tokenizing::no_token) return id;
  return std::nullopt;
}

bool Tokenizer::is_special(std::int64_t id) const { return pipeline_->is_special(id); }

TextStream::TextStream(Tokenizer tokenizer, std::span<const std::int64_t> before)
    : tokenizer_(std::move(tokenizer)),
      decoding_(std::make_unique<tokenizing::Decoding>(tokenizer_.pipeline_->decoder)) {
  for (const std::int64_t token : before) push(token);
  decoding_->forget_whole_characters();
}

TextStream::TextStream(TextStream&&) noexcept = default;
TextStream& TextStream::operator=(TextStream&&) noexcept = default;
TextStream::~TextStream() = default;

std::string TextStream::push(std::int64_t token) {
  std::string text;
  const std::optional<std::string_view> spelling = tokenizer_.pipeline_->token(token);
  if (spelling && !tokenizer_.is_special(token)) decoding_->push(*spelling, text);
  return text;
}

std::string TextStream::finish() {
  std::string text;
  decoding_->finish(text);
  return text;
}

}  // namespace halftape::train
