#include "registry/targets.h"

#include <halftape/halftape.h>
#include <halftape/train/gpt.h>

#include "config/refuse.h"
#include "core/text.h"
#include "models/hugging_face.h"

namespace halftape::config {
namespace {

using Count = std::int64_t;

Size2d size2d(const Config& size) {
  if (!size.is_list()) return size.as<Count>();
  const auto both = size.as<std::vector<Count>>();
  if (both.size() != 2) refuse_at(size, "expected a number, or [height, width]");
  return {both[0], both[1]};
}

/// The enumerator with the position of the argument among `names`.
template <class Enum>
void read_choice(Arguments& args, const std::string& key, const std::vector<std::string>& names,
                 Enum& field) {
  const auto given = args.get<Config>(key, std::nullopt);
  if (given.is_null()) return;
  const auto found = std::ranges::find(names, lower_case(given.as<std::string>()));
  if (found == names.end()) refuse_at(given, "expected one of ", listing(names, names.size()));
  field = static_cast<Enum>(found - names.begin());
}

void read_activation(Arguments& args, nn::Activation& field) {
  read_choice(args, "activation", {"relu", "gelu", "gelu_tanh", "silu"}, field);
}

nn::Conv2dModuleOptions conv_options(Arguments& args) {
  return {size2d(args.get<Config>("stride", 1)), size2d(args.get<Config>("padding", 0)),
          args.get("bias", true), size2d(args.get<Config>("dilation", 1)), args.get<Count>("groups", 1)};
}

template <class Pool>
Pool make_pool(Arguments& args) {
  const auto kernel = args.get<Config>("kernel_size");
  return Pool(size2d(kernel), {size2d(args.get("stride", kernel)), size2d(args.get<Config>("padding", 0))});
}

Shape read_normalized_shape(Arguments& args) {
  const auto shape = args.get<Config>("normalized_shape");
  return shape.is_list() ? Shape(shape.as<std::vector<Count>>()) : Shape{shape.as<Count>()};
}

nn::LayerNorm make_layer_norm(Arguments& args) {
  const Shape shape = read_normalized_shape(args);
  nn::LayerNormModuleOptions options;
  args.read("eps", options.eps);
  args.read("elementwise_affine", options.elementwise_affine);
  args.read("bias", options.bias);
  return nn::LayerNorm(shape, options);
}

nn::RMSNorm make_rms_norm(Arguments& args) {
  const Shape shape = read_normalized_shape(args);
  nn::RmsNormModuleOptions options;
  args.read("eps", options.eps);
  args.read("elementwise_affine", options.elementwise_affine);
  return nn::RMSNorm(shape, options);
}

nn::GELU make_gelu(Arguments& args) {
  auto approximation = GeluApproximation::none;
  read_choice(args, "approximate", {"none", "tanh"}, approximation);
  return nn::GELU(approximation);
}

nn::TransformerEncoderLayer make_encoder_layer(Arguments& args) {
  nn::TransformerEncoderLayerOptions options;
  args.read("dim_feedforward", options.dim_feedforward);
  args.read("dropout", options.dropout);
  args.read("activation_dropout", options.activation_dropout);
  read_activation(args, options.activation);
  args.read("layer_norm_eps", options.layer_norm_eps);
  args.read("norm_first", options.norm_first);
  args.read("bias", options.bias);
  args.read("is_causal", options.is_causal);
  return {args.get<Count>("d_model"), args.get<Count>("nhead"), options};
}

nn::Sequential make_sequential(Arguments& args) {
  nn::Sequential layers;
  for (const auto& layer : args.get<std::vector<std::shared_ptr<nn::Module>>>("_args_"))
    layers.push_back(layer);
  return layers;
}

train::Gpt make_gpt(Arguments& args) {
  train::GptConfig config;
  args.read("layers", config.layers);
  args.read("width", config.width);
  args.read("heads", config.heads);
  args.read("max_length", config.max_length);
  args.read("vocab", config.vocab);
  args.read("dropout", config.dropout);
  args.read("inner_width", config.inner_width);
  args.read("layer_norm_eps", config.layer_norm_eps);
  read_activation(args, config.activation);
  return train::Gpt(config);
}

/// The folder's config.json, with any of its sizes changed. `options` comes from code.
std::shared_ptr<train::LanguageModel> make_language_model(Arguments& args) {
  Config json = train::read_model_config(args.get<std::string>("folder"));
  for (const auto& [ours, theirs] : {std::pair{"layers", "num_hidden_layers"},
                                     {"width", "hidden_size"},
                                     {"heads", "num_attention_heads"},
                                     {"vocab", "vocab_size"},
                                     {"max_length", "max_position_embeddings"},
                                     {"dropout", "attention_dropout"}}) {
    if (const auto given = args.get<Config>(ours, std::nullopt); !given.is_null()) json.set(theirs, given);
  }
  return train::make_model(json, args.get("options", train::ModelOptions()));
}

/// `params` comes from code, as tensors or as groups.
template <class Optimizer, class Options>
Optimizer make_optimizer(Arguments& args, Options options) {
  args.read("lr", options.lr);
  args.read("weight_decay", options.weight_decay);
  args.read("max_grad_norm", options.max_grad_norm);
  args.read("schedule", options.schedule);
  int state = 0;
  read_choice(args, "state_dtype", {"fp32", "bf16", "8bit"}, state);
  options.state_dtype = std::array{DType::f32, DType::bf16, DType::u8}.at(state);
  const auto params = args.get<Value>("params");
  if (params.holds<Tensors>()) return Optimizer(params.as<Tensors>(), options);
  return Optimizer(params.as<std::vector<optim::ParamGroup>>(), options);
}

optim::SGD make_sgd(Arguments& args) {
  optim::SGDOptions options;
  args.read("momentum", options.momentum);
  args.read("nesterov", options.nesterov);
  return make_optimizer<optim::SGD>(args, options);
}

optim::AdamW make_adamw(Arguments& args) {
  optim::AdamWOptions options;
  args.read("beta1", options.beta1);
  args.read("beta2", options.beta2);
  args.read("eps", options.eps);
  return make_optimizer<optim::AdamW>(args, options);
}

optim::Lion make_lion(Arguments& args) {
  optim::LionOptions options;
  args.read("beta1", options.beta1);
  args.read("beta2", options.beta2);
  return make_optimizer<optim::Lion>(args, options);
}

optim::Schedule make_warmup_cosine(Arguments& args) {
  const auto total = args.get<Count>("total_steps");
  return optim::warmup_cosine(args.get("warmup_steps", total / 10), total, args.get("min_factor", 0.0));
}

LossScaler make_loss_scaler(Arguments& args) {
  LossScalerOptions options;
  args.read("init_scale", options.init_scale);
  args.read("growth_factor", options.growth_factor);
  args.read("backoff_factor", options.backoff_factor);
  args.read("growth_interval", options.growth_interval);
  args.read("min_scale", options.min_scale);
  args.read("enabled", options.enabled);
  return LossScaler(options);
}

}  // namespace

Targets builtin_targets() {
  return {
      {"halftape.nn.Linear",
       [](Arguments& args) {
         return nn::Linear{
             args.get<Count>("in_features"), args.get<Count>("out_features"), {args.get("bias", true)}};
       }},
      {"halftape.nn.LazyLinear",
       [](Arguments& args) {
         return nn::LazyLinear(args.get<Count>("out_features"), {args.get("bias", true)});
       }},
      {"halftape.nn.Conv2d",
       [](Arguments& args) {
         return nn::Conv2d(args.get<Count>("in_channels"), args.get<Count>("out_channels"),
                           size2d(args.get<Config>("kernel_size")), conv_options(args));
       }},
      {"halftape.nn.LazyConv2d",
       [](Arguments& args) {
         return nn::LazyConv2d(args.get<Count>("out_channels"), size2d(args.get<Config>("kernel_size")),
                               conv_options(args));
       }},
      {"halftape.nn.MaxPool2d", make_pool<nn::MaxPool2d>},
      {"halftape.nn.AvgPool2d", make_pool<nn::AvgPool2d>},
      {"halftape.nn.Flatten",
       [](Arguments& args) { return nn::Flatten(args.get("start_dim", 1), args.get("end_dim", -1)); }},
      {"halftape.nn.Embedding",
       [](Arguments& args) {
         return nn::Embedding(args.get<Count>("num_embeddings"), args.get<Count>("embedding_dim"));
       }},
      {"halftape.nn.LayerNorm", make_layer_norm},
      {"halftape.nn.RMSNorm", make_rms_norm},
      {"halftape.nn.Dropout", [](Arguments& args) { return nn::Dropout(args.get("p", 0.5)); }},
      {"halftape.nn.ReLU", [](Arguments&) { return nn::ReLU(); }},
      {"halftape.nn.GELU", make_gelu},
      {"halftape.nn.MultiheadAttention",
       [](Arguments& args) {
         return nn::MultiheadAttention(args.get<Count>("embed_dim"), args.get<Count>("num_heads"),
                                       {args.get("dropout", 0.0), args.get("bias", true)});
       }},
      {"halftape.nn.TransformerEncoderLayer", make_encoder_layer},
      {"halftape.nn.Sequential", make_sequential},
      {"halftape.train.Gpt", make_gpt},
      {"halftape.train.LanguageModel", make_language_model},
      {"halftape.optim.SGD", make_sgd},
      {"halftape.optim.AdamW", make_adamw},
      {"halftape.optim.Lion", make_lion},
      {"halftape.optim.warmup_cosine", make_warmup_cosine},
      {"halftape.optim.constant",
       [](Arguments& args) { return optim::Schedule{.warmup_steps = args.get<Count>("warmup_steps", 0)}; }},
      {"halftape.LossScaler", make_loss_scaler},
  };
}

}  // namespace halftape::config
