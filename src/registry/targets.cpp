#include "registry/targets.h"

#include <halftape/halftape.h>
#include <halftape/train/gpt.h>

#include "models/hugging_face.h"
#include "registry/arguments.h"

namespace halftape::config {
namespace {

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
  Targets targets{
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
  targets.merge(module_targets());
  return targets;
}

}  // namespace halftape::config
