#include <algorithm>
#include <array>

#include "core/log.h"
#include "io/folder_update.h"
#include "io/json.h"
#include "models/families.h"
#include "models/hugging_face.h"

// A `Gpt` as Hugging Face's GPT-2.

namespace halftape::train {
namespace {

using config::Config;
using io::Path;

/// The first name of each is the one written.
constexpr std::array<std::pair<std::string_view, nn::Activation>, 7> activations{
    {{"gelu_new", nn::Activation::gelu_tanh},
     {"gelu_pytorch_tanh", nn::Activation::gelu_tanh},
     {"gelu_fast", nn::Activation::gelu_tanh},
     {"gelu", nn::Activation::gelu},
     {"relu", nn::Activation::relu},
     {"silu", nn::Activation::silu},
     {"swish", nn::Activation::silu}}};

nn::Activation activation_of(const Config& json) {
  const auto name = json.get<std::string>("activation_function", "gelu_new");
  for (const auto& [known, activation] : activations) {
    if (known == name) return activation;
  }
  refuse_at(json["activation_function"], "expected gelu_new, gelu, relu or silu, got '", name, "'");
}

GptConfig gpt_config_of(const Config& json) {
  if (!is_gpt2(json))
    refuse_at(json["model_type"], "expected gpt2, got '", json.get<std::string>("model_type"), "'");
  require_setting(json, "scale_attn_weights", true);
  require_setting(json, "scale_attn_by_inverse_layer_idx", false);
  require_setting(json, "add_cross_attention", false);
  require_setting(json, "tie_word_embeddings", true);
  // What is left out has the default of transformers, which also takes the second names.
  const GptConfig defaults = gpt_preset("gpt2").config;
  const auto size = [&](const char* key, const char* other_name, std::int64_t fallback) {
    return json.get(other_name, json.get(key, fallback));
  };
  return {.layers = size("n_layer", "num_hidden_layers", defaults.layers),
          .width = size("n_embd", "hidden_size", defaults.width),
          .heads = size("n_head", "num_attention_heads", defaults.heads),
          .max_length = size("n_positions", "max_position_embeddings", defaults.max_length),
          .vocab = json.get("vocab_size", defaults.vocab),
          .inner_width = json.get<std::optional<std::int64_t>>("n_inner"),
          .layer_norm_eps = json.get("layer_norm_epsilon", defaults.layer_norm_eps),
          .activation = activation_of(json)};
}

}  // namespace

GptConfig read_gpt2_config(const Path& folder) { return gpt_config_of(read_model_config(folder)); }

std::shared_ptr<LanguageModel> make_gpt2(const Config& json, const ModelOptions& options) {
  return build_in_place([&] { return std::make_shared<Gpt>(gpt_config_of(json)); }, options);
}

FileLayout Gpt::file_layout() const {
  return {.body_prefix = "transformer.",
          .renamings = {{".norm1.", ".ln_1."},
                        {".norm2.", ".ln_2."},
                        {".self_attn.in_proj_", ".attn.c_attn."},
                        {".self_attn.out_proj.", ".attn.c_proj."},
                        {".linear1.", ".mlp.c_fc."},
                        {".linear2.", ".mlp.c_proj."}},
          .transposes_blocks = true,
          .ignored_endings = {".attn.bias", ".attn.masked_bias"}};
}

std::string Gpt::config_json(const std::string& inherited) const {
  io::Json json = io::Json::parse(inherited);
  for (const char* second_name :
       {"num_hidden_layers", "hidden_size", "num_attention_heads", "max_position_embeddings"})
    json.erase(second_name);
  json.update({{"architectures", {"GPT2LMHeadModel"}},
               {"model_type", "gpt2"},
               {"n_layer", config_.layers},
               {"n_embd", config_.width},
               {"n_head", config_.heads},
               {"n_inner", config_.inner_width ? io::Json(*config_.inner_width) : io::Json()},
               {"n_positions", config_.max_length},
               {"vocab_size", config_.vocab},
               {"layer_norm_epsilon", config_.layer_norm_eps},
               {"activation_function",
                std::ranges::find(activations, config_.activation, &decltype(activations)::value_type::second)
                    ->first},
               {"tie_word_embeddings", true}});
  for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"}) {
    if (config_.dropout > 0 || !json.contains(key)) json[key] = config_.dropout;
  }
  return io::pretty(json);
}

void load_gpt2_weights(Gpt& model, const Path& folder) {
  const io::FolderReading reading(folder);
  // No shape shows these three.
  const GptConfig stored = read_gpt2_config(folder);
  const GptConfig& own = model.config();
  check(stored.heads == own.heads, "the model in ", folder, " has ", stored.heads, " heads, not ", own.heads);
  load_weights(model, folder);
  if (stored.activation != own.activation || stored.layer_norm_eps != own.layer_norm_eps) {
    write_log(LogLevel::warning,
              concat("the weights in ", folder, " were trained with ", to_string(stored.activation),
                     " and an eps of ", stored.layer_norm_eps, ", but this model has ",
                     to_string(own.activation), " and ", own.layer_norm_eps));
  }
}

Gpt load_gpt2(const Path& folder) {
  const io::FolderReading reading(folder);
  check_model_folder(folder);
  Gpt model(read_gpt2_config(folder));
  load_weights(model, folder);
  return model;
}

void save_gpt2(const Gpt& model, const Path& folder, const TokenizerFiles& tokenizer) {
  save_model(model, folder, tokenizer);
}

}  // namespace halftape::train
