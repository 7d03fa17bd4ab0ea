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
  for (const Tensor& x : {key, value}) {
    check(x.size(0) == query.size(0) || x.size(0) == 1,
          "MultiheadAttention: expected keys and values for the batch of ", query.size(0), " queries, got ",
          x.shape());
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

TransformerLayer::TransformerLayer(const char* name, const TransformerEncoderLayerOptions& options)
    : options_(options) {
  options_.activation_dropout =
      checked_probability(name, options.activation_dropout.value_or(options.dropout));
}

std::shared_ptr<MultiheadAttention> TransformerLayer::add_attention(const std::string& name,
                                                                    std::int64_t width, std::int64_t heads) {
  return register_module(name, MultiheadAttention(width, heads, {options_.dropout, options_.bias}));
}

std::shared_ptr<LayerNorm> TransformerLayer::add_norm(const std::string& name, std::int64_t width) {
  return register_module(name, LayerNorm(width, {.eps = options_.layer_norm_eps, .bias = options_.bias}));
}

void TransformerLayer::add_linears(std::int64_t width) {
  linear1_ = register_module("linear1", Linear(width, options_.dim_feedforward, {options_.bias}));
  linear2_ = register_module("linear2", Linear(options_.dim_feedforward, width, {options_.bias}));
}

Tensor TransformerLayer::attention(std::string_view part_name, MultiheadAttention& module,
                                   const LayerNorm& norm, const Tensor& x, const Tensor& memory,
                                   const AttentionMasks& masks) {
  const auto attend = [this, &module, &norm, masks_of = masks_from_tensors(masks.is_causal, masks.cache)](
                          const Tensor& input, const MaskTensors& tensors, const Tensor& other) {
    const Tensor query = options_.norm_first ? norm.forward_for_matmul(input) : input;
    const Tensor& source = other.defined() ? other : query;
    return dropout(module(query, source, source, masks_of(tensors)), options_.dropout, is_training());
  };
  return part(part_name, attend, x, tensors_of(masks), memory);
}

Tensor TransformerLayer::finish(const Tensor& x, Tensor attended, LayerNorm& attention_norm,
                                LayerNorm& mlp_norm) {
  if (options_.norm_first) {
    const auto [stream, normalized] = mlp_norm.add_for_matmul(x, attended);
    attended = {};
    return add_feed_forward(stream, normalized);
  }
  const Tensor stream = attention_norm(x + std::exchange(attended, {}));
  return mlp_norm(add_feed_forward(stream, stream));
}

Tensor TransformerLayer::add_feed_forward(const Tensor& stream, const Tensor& x) {
  const auto mlp = [this](const Tensor& residual, const Tensor& input) {
    const Tensor hidden = dropout(activate((*linear1_)(input), options_.activation),
                                  *options_.activation_dropout, is_training());
    if (!is_training() || options_.dropout == 0) return linear2_->add_to(residual, hidden);
    return residual + dropout((*linear2_)(hidden), options_.dropout, true);
  };
  return part("mlp", mlp, stream, x);
}

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t width, std::int64_t heads,
                                                 const TransformerEncoderLayerOptions& options)
    : TransformerLayer("TransformerEncoderLayer", options) {
  self_attn_ = add_attention("self_attn", width, heads);
  add_linears(width);
  norm1_ = add_norm("norm1", width);
  norm2_ = add_norm("norm2", width);
}

Tensor TransformerEncoderLayer::operator()(const Tensor& x, const AttentionMasks& masks) {
  return call(
      [this, masks_of = masks_from_tensors(masks.is_causal, masks.cache)](
          const Tensor& input, const MaskTensors& tensors) { return encode(input, masks_of(tensors)); },
      x, tensors_of(masks));
}

Tensor TransformerEncoderLayer::encode(const Tensor& x, AttentionMasks masks) {
  masks.is_causal |= layer_options().is_causal;
  return finish(x, attention("attention", *self_attn_, *norm1_, x, {}, masks), *norm1_, *norm2_);
}

TransformerDecoderLayer::TransformerDecoderLayer(std::int64_t width, std::int64_t heads,
                                                 const TransformerDecoderLayerOptions& options)
    : TransformerLayer("TransformerDecoderLayer", options) {
  self_attn_ = add_attention("self_attn", width, heads);
  multihead_attn_ = add_attention("multihead_attn", width, heads);
  add_linears(width);
  norm1_ = add_norm("norm1", width);
  norm2_ = add_norm("norm2", width);
  norm3_ = add_norm("norm3", width);
}

Tensor TransformerDecoderLayer::operator()(const Tensor& target, const Tensor& memory,
                                           const AttentionMasks& masks, const AttentionMasks& memory_masks) {
  check(memory.defined(), "TransformerDecoderLayer: expected a memory, got an undefined tensor");
  check(memory_masks.cache == nullptr, "TransformerDecoderLayer: only the self-attention can have a cache");
  return call(
      [this, masks_of = masks_from_tensors(masks.is_causal, masks.cache),
       memory_masks_of = masks_from_tensors(memory_masks.is_causal, nullptr)](
          const Tensor& x, const Tensor& other, const MaskTensors& own, const MaskTensors& others) {
        return decode(x, other, masks_of(own), memory_masks_of(others));
      },
      target, memory, tensors_of(masks), tensors_of(memory_masks));
}

Tensor TransformerDecoderLayer::decode(const Tensor& x, const Tensor& memory, AttentionMasks masks,
                                       const AttentionMasks& memory_masks) {
  masks.is_causal |= layer_options().is_causal;
  Tensor stream = x + attention("attention", *self_attn_, *norm1_, x, {}, masks);
  if (!layer_options().norm_first) stream = (*norm1_)(stream);
  return finish(stream, attention("cross_attention", *multihead_attn_, *norm2_, stream, memory, memory_masks),
                *norm2_, *norm3_);
}

}  // namespace halftape::nn
