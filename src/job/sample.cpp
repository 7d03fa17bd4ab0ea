#include <halftape/train/generate.h>

#include <algorithm>

#include "job/data.h"

namespace halftape::train {
namespace {

constexpr std::int64_t opening_tokens = 16;

Tokens opening_of(const TokenDataset& stream) {
  Tokens tokens;
  for (std::int64_t i = 0; i < std::min(opening_tokens, stream.size()); ++i) tokens.push_back(stream[i]);
  return tokens;
}

/// What comes before its first answer. Of a record that is learnt whole, its opening.
Tokens question_of(const Example& record) {
  const auto unlearnt = std::ranges::find_if(record.labels, [](std::int64_t label) { return label >= 0; }) -
                        record.labels.begin();
  const std::int64_t count =
      unlearnt > 1 ? unlearnt : std::clamp<std::int64_t>(std::ssize(record.tokens) / 2, 1, opening_tokens);
  return {record.tokens.begin(), record.tokens.begin() + count};
}

/// A question that was not trained on, if there is one.
Tokens sample_prompt(const JobData& data, std::int64_t length) {
  if (data.training.stream() != nullptr) return opening_of(*data.training.stream());
  const bool held_out = data.validation && data.validation->records() != nullptr;
  const RecordDataset& records = *(held_out ? *data.validation : data.training).records();
  for (std::int64_t i = 0; i < records.size(); ++i) {
    if (Tokens question = question_of(records[i]); std::ssize(question) <= length) return question;
  }
  return {};
}

}  // namespace

std::string sample_text(LanguageModel& model, const JobData& data, const JobSettings& settings,
                        std::int64_t count) {
  const bool is_bytes = data.training.stream() != nullptr && data.training.stream()->is_text();
  if (count == 0 || (!is_bytes && !data.format)) return "";
  Tokens tokens = sample_prompt(data, settings.batches.length);
  Tokens drawn;
  if (auto* gpt = dynamic_cast<Gpt*>(&model); gpt != nullptr && is_bytes) {
    drawn = gpt->generate(tokens, {.count = count, .context = settings.batches.length, .vocab_limit = 256});
  } else {
    tokens.resize(std::min(std::ssize(tokens), model.max_length()));
    SamplingOptions options{.max_tokens = count,
                            .temperature = settings.packs ? 0 : GenerateOptions().temperature};
    if (is_bytes) options.vocab_limit = 256;
    if (settings.packs) options.end_tokens = data.format->end_tokens();
    drawn = Generator(model).generate(tokens, options);
  }
  tokens.insert(tokens.end(), drawn.begin(), drawn.end());
  return is_bytes ? std::string(tokens.begin(), tokens.end()) : data.format->tokenizer().decode(tokens, true);
}

}  // namespace halftape::train
