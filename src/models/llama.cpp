#include <halftape/factories.h>
#include <halftape/homes.h>
#include <halftape/train/llama.h>

#include <algorithm>

#include "array/storage.h"
#include "core/check.h"
#include "models/rope.h"
#include "ops/dropout.h"

namespace halftape::train {
namespace {

constexpr std::int64_t max_head_size = 65536;

/// Makes layers straight in their final type and place. Vectors are tiny, so they are always FP32.
struct LayerMaker {
  Tensor parameter(const Tensor& values) const { return values.set_requires_grad(options.is_trained()); }

  Tensor matrix(std::int64_t rows, std::int64_t columns) const {
    const Tensor values = detail::empty_weight({rows, columns}, options.dtype, options.device);
    // In pieces, since a table may be larger than the budget.
    const std::int64_t step = std::max<std::int64_t>((1 << 20) / columns, 1);
    for (std::int64_t first = 0; options.random_weights && first < rows; first += step) {
      const Tensor piece = slice(values, 0, first, first + step);
      piece.copy_(randn(piece.shape(), {options.dtype, options.device}).mul_(config.deviation));
    }
    return parameter(values);
  }

  /// One of a block's.
  nn::Linear linear(std::int64_t in, std::int64_t out, bool has_bias) const {
    const auto layer_of = [&](const auto& weight) {
      return nn::Linear(weight, has_bias ? parameter(zeros({out}, {.device = options.device})) : Tensor());
    };
    if (options.quantize == Quantization::none) return layer_of(matrix(out, in));
    return layer_of(options.random_weights ? Nf4Matrix(matrix(out, in))
                                           : Nf4Matrix({out, in}, options.device));
  }

  nn::RMSNorm norm(std::int64_t width) const {
    const BornAway never(Home::device, MemoryCategory::weights, options.device);
    nn::RMSNorm layer(width, {.eps = config.norm_eps});
    layer.to(options.device);
    parameter(layer.weight());
    return layer;
  }

  const LlamaConfig& config;
  const ModelOptions& options;
};

/// Where a call's tokens stand. Blocks only read these, so a replay may hold them.
struct Placing {
  Tensor frequencies;
  Tensor positions;
  /// Undefined if each row is one document.
  Tensor document_positions;
  nn::KeyValueCache* cache;
};

class LlamaAttention final : public nn::ModuleOf<Tensor(const Tensor&, const Tensor&, const Placing&)> {
 public:
  LlamaAttention(const LayerMaker& make, std::optional<std::int64_t> window)
      : head_size_(make.config.head_size),
        rope_scale_(make.config.rope.attention_factor),
        dropout_(make.config.attention_dropout),
        window_(window) {
    const LlamaConfig& config = make.config;
    const std::int64_t queries = Shape{config.heads, head_size_}.numel();
    const std::int64_t keys = config.key_value_heads * head_size_;
    query_ = register_module("q_proj", make.linear(config.width, queries, config.qkv_bias));
    key_ = register_module("k_proj", make.linear(config.width, keys, config.qkv_bias));
    value_ = register_module("v_proj", make.linear(config.width, keys, config.qkv_bias));
    output_ = register_module("o_proj", make.linear(queries, config.width, config.output_bias));
    if (!config.qk_norm) return;
    query_norm_ = register_module("q_norm", make.norm(head_size_));
    key_norm_ = register_module("k_norm", make.norm(head_size_));
  }

  /// `residual` plus the attention of `x` to itself.
  Tensor forward(const Tensor& residual, const Tensor& x, const Placing& placing) override {
    const auto heads_of = [&](nn::Linear& projection) {
      return reshape(projection(x),
                     {x.size(0), x.size(1), projection.weight_shape()[0] / head_size_, head_size_});
    };
    const auto turned = [&](nn::Linear& projection, const std::shared_ptr<nn::RMSNorm>& norm) {
      const Tensor heads = norm ? norm->forward_for_matmul(heads_of(projection)) : heads_of(projection);
      return transpose(rotary_embedding(heads, placing.positions, placing.frequencies, rope_scale_), 1, 2);
    };
    const Tensor queries = turned(*query_, query_norm_);
    std::pair seen{turned(*key_, key_norm_), transpose(heads_of(*value_), 1, 2)};
    if (placing.cache != nullptr) seen = placing.cache->append(seen.first, seen.second);
    const Tensor attended = scaled_dot_product_attention(queries, seen.first, seen.second,
                                                         {.dropout_p = is_training() ? dropout_ : 0,
                                                          .is_causal = true,
                                                          .enable_gqa = true,
                                                          .window = window_,
                                                          .document_positions = placing.document_positions,
                                                          .query_offset = seen.first.size(2) - x.size(1)});
    return output_->add_to(residual, flatten(transpose(attended, 1, 2), 2));
  }

 private:
  std::int64_t head_size_;
  double rope_scale_;
  double dropout_;
  std::optional<std::int64_t> window_;
  std::shared_ptr<nn::Linear> query_, key_, value_, output_;
  std::shared_ptr<nn::RMSNorm> query_norm_, key_norm_;
};

class LlamaMlp final : public nn::ModuleOf<Tensor(const Tensor&, const Tensor&)> {
 public:
  explicit LlamaMlp(const LayerMaker& make) {
    const LlamaConfig& config = make.config;
    gate_ = register_module("gate_proj", make.linear(config.width, config.inner_width, config.mlp_bias));
    up_ = register_module("up_proj", make.linear(config.width, config.inner_width, config.mlp_bias));
    down_ = register_module("down_proj", make.linear(config.inner_width, config.width, config.mlp_bias));
  }

  Tensor forward(const Tensor& residual, const Tensor& x) override {
    const Tensor gate = (*gate_)(x);
    return down_->add_to(residual, swiglu(gate, (*up_)(x)));
  }

 private:
  std::shared_ptr<nn::Linear> gate_, up_, down_;
};

class LlamaBlock final : public nn::ModuleOf<Tensor(const Tensor&, const Placing&)> {
 public:
  LlamaBlock(const LayerMaker& make, std::optional<std::int64_t> window)
      : attention_(register_module("self_attn", LlamaAttention(make, window))),
        mlp_(register_module("mlp", LlamaMlp(make))),
        attention_norm_(register_module("input_layernorm", make.norm(make.config.width))),
        mlp_norm_(register_module("post_attention_layernorm", make.norm(make.config.width))) {}

  bool supports_checkpointing() const override { return true; }
  std::vector<std::string> parts() const override { return {"attention", "feed_forward"}; }

  Tensor forward(const Tensor& x, const Placing& placing) override {
    const auto attend = [this, placing](const Tensor& stream) {
      return (*attention_)(stream, attention_norm_->forward_for_matmul(stream), placing);
    };
    const auto feed_forward = [this](const Tensor& stream) {
      return (*mlp_)(stream, mlp_norm_->forward_for_matmul(stream));
    };
    return part("feed_forward", feed_forward, part("attention", attend, x));
  }

 private:
  std::shared_ptr<LlamaAttention> attention_;
  std::shared_ptr<LlamaMlp> mlp_;
  std::shared_ptr<nn::RMSNorm> attention_norm_, mlp_norm_;
};

void check_llama_config(const LlamaConfig& config) {
  check(std::min({config.width, config.inner_width, config.heads, config.key_value_heads, config.vocab,
                  config.max_length, config.window.value_or(1)}) > 0,
        "Llama: expected a positive width, inner width, heads, vocabulary, length and window");
  check(config.layers > 0 && config.layers <= max_layers, "Llama: expected 1 to ", max_layers,
        " layers, got ", config.layers);
  check(config.heads % config.key_value_heads == 0, "Llama: the heads (", config.heads,
        ") must be a multiple of the key and value heads (", config.key_value_heads, ")");
  check(config.head_size > 0 && config.head_size <= max_head_size && config.head_size % 2 == 0,
        "Llama: expected an even head size of at most ", max_head_size, ", got ", config.head_size);
  check(config.windowed.empty() || std::ssize(config.windowed) == config.layers,
        "Llama: expected a choice of window for each of the ", config.layers, " layers, got ",
        config.windowed.size());
  checked_probability("Llama", config.attention_dropout);
}

}  // namespace

Llama::Llama(const LlamaConfig& config, const ModelOptions& options) : config_(config) {
  check_llama_config(config);
  const LayerMaker make{config, options};
  embedding_ = register_module("embed_tokens", nn::Embedding(make.matrix(config.vocab, config.width)));
  blocks_ = register_module("layers", nn::Sequential());
  for (std::int64_t i = 0; i < config.layers; ++i)
    blocks_->push_back(
        LlamaBlock(make, config.windowed.empty() || config.windowed[i] ? config.window : std::nullopt));
  final_norm_ = register_module("norm", make.norm(config.width));
  head_ = register_module(
      "lm_head", nn::Linear(config.tied ? embedding_->weight() : make.matrix(config.vocab, config.width)));
  frequencies_ = from_vector(rope_frequencies(config.rope, config.head_size), {config.head_size / 2},
                             {.device = options.device});
}

Tensor Llama::embed(const Tensor& tokens) const {
  Tensor rows = as_residual((*embedding_)(tokens));
  if (!config_.padding_token || !rows.requires_grad()) return rows;
  return where(unsqueeze(tokens == *config_.padding_token, -1), rows.detach(), rows);
}

Tensor Llama::features(const Tensor& tokens, const Context& context) {
  const Tensor embedded = embed(tokens);
  frequencies_ = frequencies_.to(embedded.device());
  const Tensor& documents = context.document_positions;
  const Tensor positions = documents.defined()
                               ? documents
                               : slice(arange(context.past + tokens.size(1), {DType::i32, tokens.device()}),
                                       0, context.past, context.past + tokens.size(1));
  const auto call_block = [frequencies = frequencies_, positions, documents, caches = context.caches](
                              nn::Module& block, std::size_t i, const Tensor& x) {
    return dynamic_cast<LlamaBlock&>(block)(
        x, {frequencies, positions, documents, caches.empty() ? nullptr : &caches[i]});
  };
  return final_norm_->forward_for_matmul(blocks_->call_each(embedded, call_block));
}

}  // namespace halftape::train
