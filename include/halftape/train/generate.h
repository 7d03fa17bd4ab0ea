#pragma once

#include <halftape/train/language_model.h>
#include <halftape/train/tokenizer.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

struct SamplingOptions {
  std::int64_t max_tokens = 200;
  /// 0 always takes the likeliest token.
  double temperature = 0;
  /// Draws only from so many of the likeliest tokens; 0 is all. Then only from the fewest of those whose
  /// probabilities add up to `top_p`.
  std::int64_t top_k = 0;
  double top_p = 1;
  /// Any of them ends the text, and is its last token.
  Tokens end_tokens = {};
  /// Only tokens below this are drawn.
  std::optional<std::int64_t> vocab_limit = {};
};

/// The temperature, top-k and top-p of the folder's generation_config.json, if that asks for sampling.
SamplingOptions read_sampling_options(const std::filesystem::path& folder);

/// Continues prompts, with a key-value cache. Of a prompt that starts as the last text did, as in a
/// conversation, only the rest is computed. The model must outlive it, and must not change.
class Generator {
 public:
  explicit Generator(LanguageModel& model) : model_(&model) {}

  /// The new tokens, with dropout off. It also stops at the model's last position, and when `on_token`, which
  /// is told of each, returns false.
  Tokens generate(const Tokens& prompt, const SamplingOptions& options = {},
                  const std::function<bool(std::int64_t)>& on_token = {});

 private:
  Tensor logits_after(const Tokens& text);

  LanguageModel* model_;
  std::vector<nn::KeyValueCache> caches_;
  Tokens cached_;
};

}  // namespace halftape::train
#pragma GCC visibility pop
