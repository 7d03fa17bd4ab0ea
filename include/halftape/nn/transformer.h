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

class TransformerEncoderLayer : public Module {
 public:
  TransformerEncoderLayer(std::int64_t width, std::int64_t heads,
                          const TransformerEncoderLayerOptions& options = {});

  Tensor forward(const Tensor& x) override { return encode(x, {}); }
  using Module::operator();
  Tensor operator()(const Tensor& x, const AttentionMasks& masks);
  bool supports_checkpointing() const override { return true; }
  std::vector<std::string> parts() const override { return {"attention", "mlp"}; }

 private:
  Tensor encode(const Tensor& x, const AttentionMasks& masks);
  Tensor attention(const Tensor& x, const AttentionMasks& masks);
  Tensor add_feed_forward(const Tensor& stream, const Tensor& x);

  TransformerEncoderLayerOptions options_;
  std::shared_ptr<MultiheadAttention> self_attn_;
  std::shared_ptr<Linear> linear1_;
  std::shared_ptr<Linear> linear2_;
  std::shared_ptr<LayerNorm> norm1_;
  std::shared_ptr<LayerNorm> norm2_;
};

}  // namespace halftape::nn
#pragma GCC visibility pop
