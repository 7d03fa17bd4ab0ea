#include <halftape/config/config.h>
#include <halftape/factories.h>
#include <halftape/train/generate.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/check.h"
#include "io/folder_update.h"
#include "nn/evaluating.h"

namespace halftape::train {
namespace {

/// A long prompt goes through the model in pieces, which bounds its activations.
constexpr std::int64_t most_tokens_at_once = 512;

std::int64_t sample_token(const std::vector<float>& logits, const SamplingOptions& options) {
  check(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }),
        "generate: the model's logits are not finite");
  const auto likeliest = std::ranges::max_element(logits);
  if (options.temperature == 0) return likeliest - logits.begin();

  Tokens candidates(logits.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  const auto is_likelier = [&](std::int64_t a, std::int64_t b) {
    return std::pair(logits[a], b) > std::pair(logits[b], a);
  };
  if (options.top_k > 0 && options.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + options.top_k, is_likelier);
    candidates.resize(options.top_k);
  } else if (options.top_p < 1) {
    std::ranges::sort(candidates, is_likelier);
  }
  std::vector<double> sums;
  double sum = 0;
  for (const std::int64_t token : candidates)
    sums.push_back(sum += std::exp((logits[token] - *likeliest) / options.temperature));
  const double kept = *std::ranges::lower_bound(sums, options.top_p * sum);
  return candidates[std::ranges::upper_bound(sums, rand({}).item<double>() * kept) - sums.begin()];
}

}  // namespace

SamplingOptions read_sampling_options(const std::filesystem::path& folder) {
  const io::Path path = io::latest(folder, "generation_config.json");
  const config::Config json = io::is_present(path) ? config::Config::load(path) : config::Config();
  if (!json.get("do_sample", false)) return {};
  // What is left out has the default of transformers.
  return {.temperature = json.get("temperature", 1.0),
          .top_k = json.get<std::int64_t>("top_k", 50),
          .top_p = json.get("top_p", 1.0)};
}

Tensor Generator::logits_after(const Tokens& text) {
  // The last token is always computed, since its logits are wanted.
  cached_.erase(std::mismatch(cached_.begin(), cached_.end(), text.begin(), text.end() - 1).first,
                cached_.end());
  for (nn::KeyValueCache& cache : caches_) cache.truncate(std::ssize(cached_));
  Tensor logits;
  while (cached_.size() < text.size()) {
    const auto first = text.begin() + std::ssize(cached_);
    const Tokens piece(first, first + std::min(most_tokens_at_once, text.end() - first));
    logits = model_->next_logits(
        from_vector(piece, {1, std::ssize(piece)}, {.device = model_->head_weight().device()}), caches_);
    cached_.insert(cached_.end(), piece.begin(), piece.end());
  }
  return logits;
}

Tokens Generator::generate(const Tokens& prompt, const SamplingOptions& options,
                           const std::function<bool(std::int64_t)>& on_token) {
  const std::int64_t vocab = options.vocab_limit.value_or(model_->vocab());
  check(!prompt.empty(), "generate: expected a prompt of at least one token");
  check(std::ssize(prompt) <= model_->max_length(), "generate: the prompt has ", prompt.size(),
        " tokens, and the model only ", model_->max_length(), " positions");
  check(options.max_tokens >= 0 && options.temperature >= 0 && options.top_k >= 0 && options.top_p >= 0 &&
            options.top_p <= 1 && vocab > 0,
        "generate: expected no negative max_tokens, temperature or top_k, a top_p from 0 to 1, and a "
        "positive vocab_limit");
  for (const std::int64_t token : prompt)
    check(token >= 0 && token < model_->vocab(), "generate: the prompt has the token ", token,
          ", outside a vocabulary of ", model_->vocab());

  const NoGrad guard;
  const nn::Evaluating evaluating(*model_);
  Tokens text = prompt;
  for (std::int64_t i = 0; i < options.max_tokens && std::ssize(text) <= model_->max_length(); ++i) {
    const std::int64_t token =
        sample_token(slice(logits_after(text), 1, 0, vocab).to_vector<float>(), options);
    text.push_back(token);
    if ((on_token && !on_token(token)) || std::ranges::count(options.end_tokens, token) > 0) break;
  }
  return {text.begin() + std::ssize(prompt), text.end()};
}

}  // namespace halftape::train
