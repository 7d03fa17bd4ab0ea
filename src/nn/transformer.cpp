#include <halftape/nn/transformer.h>

#include <array>
#include <cmath>
#include <limits>

#include "core/check.h"
#include "nn/init.h"
#include "ops/attention.h"
#include "ops/dropout.h"

namespace halftape::nn {
namespace {

/// One mask for `scaled_dot_product_attention`, whose booleans mean the opposite of the modules'.
Tensor merge_masks(const AttentionMasks& masks, const Tensor& key) {
  Tensor padding = masks.key_padding_mask;
  if (padding.defined()) {
    const Shape expected{key.size(0), key.size(1)};
    check(padding.shape() == expected, "MultiheadAttention: expected a key_padding_mask ", expected, ", got ",
          padding.shape());
    padding = reshape(padding, {key.size(0), 1, 1, key.size(1)});
  }
  Tensor merged;
  for (const Tensor& mask : {masks.attn_mask, padding}) {
    if (!mask.defined()) continue;
    const bool is_boolean = mask.dtype() == DType::boolean;
    check(is_boolean || is_floating(mask.dtype()),
          "MultiheadAttention: expected a boolean or floating mask, got ", mask.dtype());
    const Tensor additive = is_boolean ? where(mask, -std::numeric_limits<float>::infinity(), 0.0) : mask;
    merged = merged.defined() ? merged + additive : additive;
  }
  return merged;
}

Tensor activate(const Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::relu: return relu(x);
    case Activation::gelu: return gelu(x);
    case Activation::gelu_tanh: return gelu(x, GeluApproximation::tanh);
    case Activation::silu: return silu(x);
  }
  fail("TransformerEncoderLayer: unknown activation ", static_cast<int>(activation));
}

}  // namespace

std::string_view to_string(Activation activation) {
  constexpr std::array names{"relu", "gelu", "gelu_tanh", "silu"};
  return names.at(static_cast<std::size_t>(activation));
}

MultiheadAttention::MultiheadAttention(std::int64_t width, std::int64_t heads,
                                       MultiheadAttentionOptions options)
    : width_(width), heads_(heads), dropout_(checked_probability("MultiheadAttention", options.dropout)) {
  check(width > 0 && heads > 0 && width % heads == 0,
        "MultiheadAttention: the width must be a positive multiple of the heads, got ", width, " and ",
        heads);
  const double xavier_bound = std::sqrt(6 / (4 * static_cast<double>(width)));
  in_proj_weight_ = register_parameter("in_proj_weight", uniform_within({3 * width, width}, xavier_bound));
  if (options.bias) in_proj_bias_ = register_parameter("in_proj_bias", zeros({3 * width}));
  out_proj_ = register_module("out_proj", Linear(width, width, {.bias = options.bias}));
  if (options.bias) out_proj_->bias().detach().zero_();
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionMasks& masks) {
  return call(
      [this, causal = masks.is_causal](const Tensor& q, const Tensor& k, const Tensor& v,
                                       const Tensor& attn_mask, const Tensor& padding) {
        return attend(q, k, v, {attn_mask, padding, causal});
      },
      query, key, value, masks.attn_mask, masks.key_padding_mask);
}

Tensor MultiheadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const AttentionMasks& masks) {
  for (const Tensor& x : {query, key, value}) {
    check(x.dim() == 3 && x.size(2) == width_, "MultiheadAttention: expected [batch, length, ", width_,
          "], got ", x.shape());
  }
  warn_of_ambiguous_mask(masks.attn_mask, query.size(0), heads_);
  const AttentionOptions options{merge_masks(masks, key), is_training() ? dropout_ : 0, masks.is_causal};
  if (query.is_same(key) && key.is_same(value)) {
    return (*out_proj_)(
        packed_self_attention(linear(query, in_proj_weight_, in_proj_bias_), heads_, options));
  }

  Tensors projected;
  for (const Tensor& x : {query, key, value}) {
    const std::int64_t first = std::ssize(projected) * width_;
    const auto part = [&](const Tensor& all) {
      return all.defined() ? slice(all, 0, first, first + width_) : all;
    };
    const Tensor y = linear(x, part(in_proj_weight_), part(in_proj_bias_));
    projected.push_back(transpose(reshape(y, {x.size(0), x.size(1), heads_, width_ / heads_}), 1, 2));
  }
  const Tensor attended = scaled_dot_product_attention(projected[0], projected[1], projected[2], options);
  return (*out_proj_)(reshape(transpose(attended, 1, 2), query.shape()));
}

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t width, std::int64_t heads,
                                                 const TransformerEncoderLayerOptions& options)
    : options_(options) {
  options_.activation_dropout =
      checked_probability("TransformerEncoderLayer", options.activation_dropout.value_or(options.dropout));
  const LayerNormModuleOptions norm{.eps = options.layer_norm_eps, .bias = options.bias};
  self_attn_ =
      register_module("self_attn", MultiheadAttention(width, heads, {options.dropout, options.bias}));
  linear1_ = register_module("linear1", Linear(width, options.dim_feedforward, {options.bias}));
  linear2_ = register_module("linear2", Linear(options.dim_feedforward, width, {options.bias}));
  norm1_ = register_module("norm1", LayerNorm(width, norm));
  norm2_ = register_module("norm2", LayerNorm(width, norm));
}

Tensor TransformerEncoderLayer::operator()(const Tensor& x, const AttentionMasks& masks) {
  return call(
      [this, causal = masks.is_causal](const Tensor& input, const Tensor& attn_mask, const Tensor& padding) {
        return encode(input, {attn_mask, padding, causal});
      },
      x, masks.attn_mask, masks.key_padding_mask);
}

Tensor TransformerEncoderLayer::encode(const Tensor& x, const AttentionMasks& masks) {
  if (options_.norm_first) {
    const auto [stream, normalized] = norm2_->add_for_matmul(x, attention(x, masks));
    return add_feed_forward(stream, normalized);
  }
  const Tensor stream = (*norm1_)(x + attention(x, masks));
  return (*norm2_)(add_feed_forward(stream, stream));
}

Tensor TransformerEncoderLayer::attention(const Tensor& x, const AttentionMasks& masks) {
  const auto attend = [this, causal = masks.is_causal || options_.is_causal](
                          const Tensor& input, const Tensor& attn_mask, const Tensor& padding) {
    const Tensor source = options_.norm_first ? norm1_->forward_for_matmul(input) : input;
    return dropout((*self_attn_)(source, {attn_mask, padding, causal}), options_.dropout, is_training());
  };
  return part("attention", attend, x, masks.attn_mask, masks.key_padding_mask);
}

Tensor TransformerEncoderLayer::add_feed_forward(const Tensor& stream, const Tensor& x) {
  const auto mlp = [this](const Tensor& residual, const Tensor& input) {
    const Tensor hidden = dropout(activate((*linear1_)(input), options_.activation),
                                  *options_.activation_dropout, is_training());
    if (!is_training() || options_.dropout == 0) return linear2_->add_to(residual, hidden);
    return residual + dropout((*linear2_)(hidden), options_.dropout, true);
  };
  return part("mlp", mlp, stream, x);
}

}  // namespace halftape::nn
