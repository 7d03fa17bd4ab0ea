#pragma once

#include <halftape/nn/layers.h>
#include <halftape/nn/sequential.h>
#include <halftape/nn/transformer.h>
#include <halftape/train/language_model.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

inline constexpr std::int64_t max_gpt_layers = max_layers;

struct GptConfig {
  std::int64_t layers = 4;
  std::int64_t width = 128;
  std::int64_t heads = 4;
  std::int64_t max_length = 128;
  std::int64_t vocab = 256;
  double dropout = 0;
  /// Of the feed-forward layers. By default four times the width.
  std::optional<std::int64_t> inner_width = {};
  double layer_norm_eps = 1e-5;
  nn::Activation activation = nn::Activation::gelu_tanh;
};

/// A model's shape, and the batch and learning rate that suit it.
struct GptPreset {
  GptConfig config;
  std::int64_t batch = 0;
  double lr = 0;
};

/// `tiny`, `small` or `gpt2`.
GptPreset gpt_preset(std::string_view name);

struct GenerateOptions {
  std::int64_t count = 200;
  /// 0 always takes the likeliest token.
  double temperature = 0.8;
  /// How many of the latest tokens each draw sees; by default `max_length`. Give the length trained on.
  std::optional<std::int64_t> context = {};
  /// Only tokens below this are drawn.
  std::optional<std::int64_t> vocab_limit = {};
};

/// GPT-2: learned positions, pre-norm blocks, tanh GELU, and a head tied to the embedding.
class Gpt : public LanguageModel {
 public:
  explicit Gpt(const GptConfig& config);

  const GptConfig& config() const { return config_; }
  /// Draws the tokens that follow a non-empty prompt, with dropout off. Unlike a `Generator` it has no cache,
  /// and goes on past `max_length` by forgetting the oldest tokens.
  std::vector<std::int64_t> generate(std::vector<std::int64_t> prompt, const GenerateOptions& options = {});

  std::int64_t vocab() const override { return config_.vocab; }
  std::int64_t max_length() const override { return config_.max_length; }
  std::string blocks_name() const override { return "h"; }
  Tensor head_weight() const override { return token_embedding_->weight(); }
  FileLayout file_layout() const override;
  std::string config_json(const std::string& inherited) const override;

 private:
  Tensor features(const Tensor& tokens, const Context& context) override;
  void initialize();

  GptConfig config_;
  std::shared_ptr<nn::Embedding> token_embedding_;
  std::shared_ptr<nn::Embedding> position_embedding_;
  std::shared_ptr<nn::Sequential> blocks_;
  std::shared_ptr<nn::LayerNorm> final_norm_;
};

}  // namespace halftape::train
#pragma GCC visibility pop
