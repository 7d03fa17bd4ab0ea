#pragma once

#include <halftape/nn/sequential.h>
#include <halftape/train/language_model.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

/// The rotary embedding's frequencies, and how they are stretched for a longer context.
struct RopeConfig {
  enum class Scaling { none, linear, llama3, yarn };

  double base = 10000;
  Scaling scaling = Scaling::none;
  double factor = 1;
  /// For llama3 and yarn: the length trained on before. A frequency that turns more than `fast_turns` times
  /// in it stays as it is, and one that turns fewer than `slow_turns` times is divided by `factor`.
  std::int64_t original_length = 0;
  double slow_turns = 1;
  double fast_turns = 32;
  /// For yarn: whether those two bounds are widened to whole dimensions.
  bool truncate = true;
  /// Multiplies queries and keys.
  double attention_factor = 1;
};

struct LlamaConfig {
  /// The `model_type` under which it is saved: llama, mistral, qwen2 or qwen3.
  std::string family = "llama";
  std::int64_t layers = 2;
  std::int64_t width = 64;
  std::int64_t inner_width = 176;
  std::int64_t heads = 4;
  std::int64_t key_value_heads = 4;
  std::int64_t head_size = 16;
  std::int64_t vocab = 256;
  std::int64_t max_length = 2048;
  double norm_eps = 1e-6;
  RopeConfig rope = {};
  bool tied = false;
  /// On the projections to queries, keys and values; on attention's output; on the three of the MLP.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  /// An RMS norm on each head's queries and keys.
  bool qk_norm = false;
  /// The most keys that a query sees. If `windowed` is not empty, only in the layers that it marks.
  std::optional<std::int64_t> window = {};
  std::vector<bool> windowed = {};
  double attention_dropout = 0;
  /// As in PyTorch, looking this token up gives its row of the table no gradient.
  std::optional<std::int64_t> padding_token = {};
  /// Of random weights.
  double deviation = 0.02;
};

/// Llama and its relatives: rotary positions, RMS norms, grouped-query attention and SwiGLU.
class Llama : public LanguageModel {
 public:
  explicit Llama(const LlamaConfig& config, const ModelOptions& options = {});

  const LlamaConfig& config() const { return config_; }

  std::int64_t vocab() const override { return config_.vocab; }
  std::int64_t max_length() const override { return config_.max_length; }
  std::string blocks_name() const override { return "layers"; }
  Tensor head_weight() const override { return head_->weight(); }
  FileLayout file_layout() const override {
    return {.body_prefix = "model.", .ignored_endings = {"rotary_emb.inv_freq"}};
  }
  std::string config_json(const std::string& inherited) const override;

 private:
  Tensor features(const Tensor& tokens, const Context& context) override;
  Tensor embed(const Tensor& tokens) const;

  LlamaConfig config_;
  std::shared_ptr<nn::Embedding> embedding_;
  std::shared_ptr<nn::Sequential> blocks_;
  std::shared_ptr<nn::RMSNorm> final_norm_;
  std::shared_ptr<nn::Linear> head_;
  /// Not a buffer, which `to(dtype)` would round and a file would hold.
  Tensor frequencies_;
};

}  // namespace halftape::train
#pragma GCC visibility pop
