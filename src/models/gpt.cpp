#include <halftape/factories.h>
#include <halftape/train/gpt.h>

#include <algorithm>
#include <cmath>

#include "array/buffer.h"
#include "core/check.h"
#include "nn/evaluating.h"
#include "nn/init.h"
#include "ops/dropout.h"

namespace halftape::train {
namespace {

/// The Gumbel-max trick: adding this noise to the logits makes their argmax a draw from their softmax.
std::int64_t draw_token(const Tensor& logits, double temperature) {
  if (temperature == 0) return argmax(logits).item<std::int64_t>();
  // A uniform draw of 0 would give infinite noise.
  const Tensor noise = -log(-log(maximum(rand(logits.shape(), {.device = logits.device()}), 0x1p-25)));
  // Only shrink one of the two: logits over a small temperature would overflow, and all tie.
  const Tensor scores = logits.to(DType::f32);
  return argmax(temperature < 1 ? scores + noise * temperature : scores / temperature + noise)
      .item<std::int64_t>();
}

}  // namespace

GptPreset gpt_preset(std::string_view name) {
  if (name == "tiny")
    return {{.layers = 4, .width = 128, .heads = 4, .max_length = 128, .vocab = 256}, 16, 2e-3};
  if (name == "small")
    return {{.layers = 6, .width = 384, .heads = 6, .max_length = 256, .vocab = 256}, 8, 1e-3};
  if (name == "gpt2")
    return {{.layers = 12, .width = 768, .heads = 12, .max_length = 1024, .vocab = 50257}, 8, 6e-4};
  fail("model: expected tiny, small or gpt2, got '", name, "'");
}

Gpt::Gpt(const GptConfig& config) : config_(config) {
  const std::int64_t inner_width =
      config.inner_width.value_or(Shape{4, std::max<std::int64_t>(config.width, 0)}.numel());
  check(std::min({config.width, config.heads, config.max_length, config.vocab, inner_width}) > 0,
        "Gpt: expected a positive width, heads, max_length, vocab and inner_width");
  check(config.layers >= 0 && config.layers <= max_gpt_layers, "Gpt: expected 0 to ", max_gpt_layers,
        " layers, got ", config.layers);
  check(config.width % config.heads == 0, "Gpt: the width (", config.width,
        ") must be a multiple of the heads (", config.heads, ")");
  token_embedding_ = register_module("wte", nn::Embedding(config.vocab, config.width));
  position_embedding_ = register_module("wpe", nn::Embedding(config.max_length, config.width));
  blocks_ = register_module("h", nn::Sequential());
  const nn::TransformerEncoderLayerOptions block{.dim_feedforward = inner_width,
                                                 .dropout = checked_probability("Gpt", config.dropout),
                                                 .activation_dropout = 0,
                                                 .activation = config.activation,
                                                 .layer_norm_eps = config.layer_norm_eps,
                                                 .norm_first = true,
                                                 .is_causal = true};
  for (std::int64_t i = 0; i < config.layers; ++i) {
    blocks_->push_back(nn::TransformerEncoderLayer(config.width, config.heads, block));
  }
  final_norm_ = register_module("ln_f", nn::LayerNorm(config.width, {.eps = config.layer_norm_eps}));
  if (nn::blank_matrices == nullptr) initialize();
}

/// GPT-2's scheme: what writes to the residual stream starts smaller, the deeper the model.
void Gpt::initialize() {
  const NoGrad guard;
  for (const auto& [name, parameter] : named_parameters()) {
    if (name.ends_with("bias")) parameter.zero_();
    if (parameter.dim() < 2) continue;
    const bool writes_residual = name.ends_with("out_proj.weight") || name.ends_with("linear2.weight");
    const double deviation =
        0.02 / (writes_residual ? std::sqrt(2 * static_cast<double>(config_.layers)) : 1);
    parameter.copy_(randn(parameter.shape())).mul_(deviation);
  }
}

Tensor Gpt::features(const Tensor& tokens, const Context& context) {
  const Tensor& documents = context.document_positions;
  const Tensor positions = documents.defined() ? (*position_embedding_)(documents)
                                               : slice(position_embedding_->weight(), 0, context.past,
                                                       context.past + tokens.size(1));
  // The sum is made in FP32, whatever the tables are.
  const auto widened = [](const Tensor& rows) { return rows.to(compute_dtype(rows.dtype())); };
  const Tensor embedded =
      dropout(as_residual(widened((*token_embedding_)(tokens)) + positions), config_.dropout, is_training());
  if (!documents.defined() && context.caches.empty())
    return final_norm_->forward_for_matmul((*blocks_)(embedded));
  const auto call_block = [documents, caches = context.caches](nn::Module& block, std::size_t i,
                                                               const Tensor& x) {
    return dynamic_cast<nn::TransformerEncoderLayer&>(block)(
        x, {.document_positions = documents, .cache = caches.empty() ? nullptr : &caches[i]});
  };
  return final_norm_->forward_for_matmul(blocks_->call_each(embedded, call_block));
}

std::vector<std::int64_t> Gpt::generate(std::vector<std::int64_t> prompt, const GenerateOptions& options) {
  const std::int64_t vocab = options.vocab_limit.value_or(config_.vocab);
  const std::int64_t context = options.context.value_or(config_.max_length);
  check(!prompt.empty(), "generate: expected a prompt of at least one token");
  check(options.count >= 0 && options.temperature >= 0 && context > 0 && vocab > 0,
        "generate: expected no negative count or temperature, and a positive context and vocab_limit");
  const NoGrad guard;
  const nn::Evaluating evaluating(*this);
  const Tensor head = slice(token_embedding_->weight(), 0, 0, vocab);
  const auto last_logits = [this, head](const Tensor& tokens) {
    return linear(slice(features(tokens, {}), 1, -1, tokens.size(1)), head);
  };
  for (std::int64_t i = 0; i < options.count; ++i) {
    const std::vector window(prompt.end() - std::min<std::int64_t>(std::ssize(prompt), context),
                             prompt.end());
    check(std::ssize(window) <= config_.max_length, "generate: the model has only ", config_.max_length,
          " positions");
    const Tensor tokens = from_vector(window, {1, std::ssize(window)}, {.device = head.device()});
    prompt.push_back(draw_token(call(last_logits, tokens), options.temperature));
  }
  return {prompt.end() - options.count, prompt.end()};
}

}  // namespace halftape::train
