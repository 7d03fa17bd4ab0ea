#pragma once

#include <halftape/nn/key_value_cache.h>
#include <halftape/nn/layers.h>
#include <halftape/nn/module.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

// Inputs are always [batch, length, width]: PyTorch's batch_first.

#pragma GCC visibility push(default)
namespace halftape::nn {

/// As in PyTorch's modules, a boolean mask is true where attention is NOT allowed; a floating one is added.
struct AttentionMasks {
  Tensor attn_mask = {};         ///< Broadcasts to [batch, heads, queries, keys].
  Tensor key_padding_mask = {};  ///< [batch, keys]
  bool is_causal = false;
  Tensor document_positions = {};  ///< See `AttentionOptions`.
  /// Gets this call's keys and values. The queries also attend to those that it held before.
  KeyValueCache* cache = nullptr;
};

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
};

class MultiheadAttention : public Adaptable {
 public:
  MultiheadAttention(std::int64_t width, std::int64_t heads, MultiheadAttentionOptions options = {});

  /// Self-attention.
  Tensor forward(const Tensor& x) override { return attend(x, x, x, {}); }
  using Module::operator();
  Tensor operator()(const Tensor& x, const AttentionMasks& masks) { return (*this)(x, x, x, masks); }
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionMasks& masks = {});

 private:
  Tensor project(const Tensor& x, std::int64_t third) const;
  Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionMasks& masks);

  std::int64_t width_;
  std::int64_t heads_;
  double dropout_;
  Tensor in_proj_bias_;
  std::shared_ptr<Linear> out_proj_;
};

enum class Activation { relu, gelu, gelu_tanh, silu };

std::string_view to_string(Activation activation);

struct TransformerEncoderLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  /// After the activation; by default `dropout`. GPT-2 has none there.
  std::optional<double> activation_dropout = {};
  Activation activation = Activation::relu;
  double layer_norm_eps = 1e-5;
  bool norm_first = false;
  bool bias = true;
  /// Makes every call causal, so that a decoder-only block fits in a `Sequential`.
  bool is_causal = false;
};

using TransformerDecoderLayerOptions = TransformerEncoderLayerOptions;

/// What the two layers share: self-attention and the feed-forward network.
class TransformerLayer : public Module {
 public:
  bool supports_checkpointing() const override { return true; }

 protected:
  TransformerLayer(const char* name, const TransformerEncoderLayerOptions& options);

  const TransformerEncoderLayerOptions& layer_options() const { return options_; }
  std::shared_ptr<MultiheadAttention> add_attention(const std::string& name, std::int64_t width,
                                                    std::int64_t heads);
  std::shared_ptr<LayerNorm> add_norm(const std::string& name, std::int64_t width);
  void add_linears(std::int64_t width);

  /// What attention adds to the stream `x`. With no `memory`, `x` attends to itself.
  Tensor attention(std::string_view part_name, MultiheadAttention& module, const LayerNorm& norm,
                   const Tensor& x, const Tensor& memory, const AttentionMasks& masks);
  /// Adds `attended` to the stream `x`, and then the feed-forward network, with a norm before or after each.
  Tensor finish(const Tensor& x, Tensor attended, LayerNorm& attention_norm, LayerNorm& mlp_norm);

 private:
  Tensor add_feed_forward(const Tensor& stream, const Tensor& x);

  TransformerEncoderLayerOptions options_;
  std::shared_ptr<Linear> linear1_;
  std::shared_ptr<Linear> linear2_;
};

class TransformerEncoderLayer : public TransformerLayer {
 public:
  TransformerEncoderLayer(std::int64_t width, std::int64_t heads,
                          const TransformerEncoderLayerOptions& options = {});

  Tensor forward(const Tensor& x) override { return encode(x, {}); }
  using Module::operator();
  Tensor operator()(const Tensor& x, const AttentionMasks& masks);
  std::vector<std::string> parts() const override { return {"attention", "mlp"}; }

 private:
  Tensor encode(const Tensor& x, AttentionMasks masks);

  std::shared_ptr<MultiheadAttention> self_attn_;
  std::shared_ptr<LayerNorm> norm1_;
  std::shared_ptr<LayerNorm> norm2_;
};

class TransformerDecoderLayer : public TransformerLayer {
 public:
  /// The option `is_causal` is for the self-attention.
  TransformerDecoderLayer(std::int64_t width, std::int64_t heads,
                          const TransformerDecoderLayerOptions& options = {});

  /// `target` attends to itself under `masks`, and then to `memory` under `memory_masks`, which has no cache.
  Tensor operator()(const Tensor& target, const Tensor& memory, const AttentionMasks& masks = {},
                    const AttentionMasks& memory_masks = {});
  std::vector<std::string> parts() const override { return {"attention", "cross_attention", "mlp"}; }

 private:
  Tensor decode(const Tensor& x, const Tensor& memory, AttentionMasks masks,
                const AttentionMasks& memory_masks);

  std::shared_ptr<MultiheadAttention> self_attn_;
  std::shared_ptr<MultiheadAttention> multihead_attn_;
  std::shared_ptr<LayerNorm> norm1_;
  std::shared_ptr<LayerNorm> norm2_;
  std::shared_ptr<LayerNorm> norm3_;
};

}  // namespace halftape::nn
#pragma GCC visibility pop
