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

/// A region's tensors must be its inputs, so masks pass through one in two parts.
using MaskTensors = std::array<Tensor, 3>;

MaskTensors tensors_of(const AttentionMasks& masks) {
  return {masks.attn_mask, masks.key_padding_mask, masks.document_positions};
}

auto masks_from_tensors(bool causal, KeyValueCache* cache) {
  return [=](const MaskTensors& tensors) {
    return AttentionMasks{tensors[0], tensors[1], causal, tensors[2], cache};
  };
}

/// One mask for `scaled_dot_product_attention`, whose booleans mean the opposite of the modules'.
Tensor merge_masks(const AttentionMasks& masks, std::int64_t batch, std::int64_t keys) {
  Tensor padding = masks.key_padding_mask;
  if (padding.defined()) {
    const Shape expected{batch, keys};
    check(padding.shape() == expected, "MultiheadAttention: expected a key_padding_mask ", expected, ", got ",
          padding.shape());
    padding = reshape(padding, {batch, 1, 1, keys});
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
  set_weight(register_parameter("in_proj_weight", uniform_within({3 * width, width}, xavier_bound)));
  if (options.bias) in_proj_bias_ = register_parameter("in_proj_bias", zeros({3 * width}));
  out_proj_ = register_module("out_proj", Linear(width, width, {.bias = options.bias}));
  if (options.bias) out_proj_->bias().detach().zero_();
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionMasks& masks) {
  return call([this, masks_of = masks_from_tensors(masks.is_causal, masks.cache)](
                  const Tensor& q, const Tensor& k, const Tensor& v,
                  const MaskTensors& tensors) { return attend(q, k, v, masks_of(tensors)); },
              query, key, value, tensors_of(masks));
}

/// The queries, keys or values, as [batch, heads, length, size].
Tensor MultiheadAttention::project(const Tensor& x, std::int64_t third) const {
  const auto part = [&](const Tensor& all, int dim) {
    return all.defined() ? slice(all, dim, third * width_, (third + 1) * width_) : all;
  };
  // An adapter corrects the whole projection.
  const Tensor y = adapter() ? part(projection(x, in_proj_bias_), 2)
                             : linear(x, part(weight_for(x), 0), part(in_proj_bias_, 0));
  return transpose(reshape(y, {x.size(0), x.size(1), heads_, width_ / heads_}), 1, 2);
}

Tensor MultiheadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const AttentionMasks& masks) {
  for (const Tensor& x : {query, key, value}) {
    check(x.dim() == 3 && x.size(2) == width_, "MultiheadAttention: expected [batch, length, ", width_,
          "], got ", x.shape());
  }
  warn_of_ambiguous_mask(masks.attn_mask, query.size(0), heads_);
  const std::int64_t cached = masks.cache != nullptr ? masks.cache->size() : 0;
  const AttentionOptions options{.attn_mask = merge_masks(masks, key.size(0), cached + key.size(1)),
                                 .dropout_p = is_training() ? dropout_ : 0,
                                 .is_causal = masks.is_causal,
                                 .document_positions = masks.document_positions,
                                 .query_offset = masks.is_causal ? cached : 0};
  if (query.is_same(key) && key.is_same(value) && masks.cache == nullptr) {
    return (*out_proj_)(packed_self_attention(projection(query, in_proj_bias_), heads_, options));
  }

  const Tensor queries = project(query, 0);
  std::pair seen{project(key, 1), project(value, 2)};
  if (masks.cache != nullptr) seen = masks.cache->append(seen.first, seen.second);
  const Tensor attended = scaled_dot_product_attention(queries, seen.first, seen.second, options);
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
      [this, masks_of = masks_from_tensors(masks.is_causal, masks.cache)](
          const Tensor& input, const MaskTensors& tensors) { return encode(input, masks_of(tensors)); },
      x, tensors_of(masks));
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
  const auto attend = [this,
                       masks_of = masks_from_tensors(masks.is_causal || options_.is_causal, masks.cache)](
                          const Tensor& input, const MaskTensors& tensors) {
    const Tensor source = options_.norm_first ? norm1_->forward_for_matmul(input) : input;
    return dropout((*self_attn_)(source, masks_of(tensors)), options_.dropout, is_training());
  };
  return part("attention", attend, x, tensors_of(masks));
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
