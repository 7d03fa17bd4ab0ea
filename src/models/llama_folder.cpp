#include <halftape/train/llama.h>

#include <algorithm>

#include "models/families.h"
#include "models/rope.h"

// A `Llama` as Hugging Face's Llama, Mistral, Qwen2 and Qwen3. Much of what tells them apart is in no key.

namespace halftape::train {
namespace {

using config::Config;

/// What transformers takes for a key that is absent.
struct LlamaDefaults {
  std::string_view family;
  const char* architecture;
  std::int64_t inner_width;
  std::int64_t vocab;
  std::int64_t max_length;
  /// 0 where it follows from the heads.
  std::int64_t key_value_heads;
  std::int64_t head_size;
};

constexpr std::array llama_defaults{
    LlamaDefaults{"llama", "LlamaForCausalLM", 11008, 32000, 2048, 0, 0},
    LlamaDefaults{"mistral", "MistralForCausalLM", 14336, 32000, 131072, 8, 0},
    LlamaDefaults{"qwen2", "Qwen2ForCausalLM", 22016, 151936, 32768, 32, 0},
    LlamaDefaults{"qwen3", "Qwen3ForCausalLM", 22016, 151936, 32768, 32, 128}};

const LlamaDefaults& defaults_of(const std::string& family) {
  const auto* found = std::ranges::find(llama_defaults, family, &LlamaDefaults::family);
  check(found != llama_defaults.end(), "Llama: expected the family llama, mistral, qwen2 or qwen3, got '",
        family, "'");
  return *found;
}

void read_windows(const Config& json, LlamaConfig& config) {
  const bool is_qwen = config.family.starts_with("qwen");
  if (is_qwen ? !json.get("use_sliding_window", false) : config.family != "mistral") return;
  config.window =
      json.contains("sliding_window") ? json.get<std::optional<std::int64_t>>("sliding_window") : 4096;
  if (const Config types = json["layer_types"]; !types.is_null()) {
    for (const Config& type : types.as<std::vector<Config>>()) {
      const auto name = type.as<std::string>();
      if (name != "full_attention" && name != "sliding_attention")
        refuse_at(type, "expected full_attention or sliding_attention, got '", name, "'");
      config.windowed.push_back(name == "sliding_attention");
    }
  } else if (is_qwen) {
    const auto first = json.get<std::int64_t>("max_window_layers", 28);
    for (std::int64_t i = 0; i < std::min(config.layers, max_layers); ++i)
      config.windowed.push_back(i >= first);
  }
}

LlamaConfig llama_config_of(const Config& json) {
  if (json.get<std::string>("hidden_act", "") != "swish")
    require_setting<std::string>(json, "hidden_act", "silu");
  require_setting(json, "is_causal", true);
  LlamaConfig config{.family = json.get<std::string>("model_type")};
  const LlamaDefaults& defaults = defaults_of(config.family);
  const auto size = [&](const char* key, std::int64_t fallback) {
    const auto value = json.get(key, fallback);
    if (value <= 0) refuse_at(json[key], "expected a positive number, got ", value);
    return value;
  };
  config.layers = size("num_hidden_layers", 32);
  config.width = size("hidden_size", 4096);
  config.inner_width = size("intermediate_size", defaults.inner_width);
  config.heads = size("num_attention_heads", 32);
  const bool has_default = !json.contains("num_key_value_heads") && defaults.key_value_heads > 0;
  config.key_value_heads = size("num_key_value_heads", has_default ? defaults.key_value_heads : config.heads);
  config.head_size =
      size("head_dim", defaults.head_size > 0 ? defaults.head_size : config.width / config.heads);
  config.vocab = size("vocab_size", defaults.vocab);
  config.max_length = size("max_position_embeddings", defaults.max_length);
  config.norm_eps = json.get("rms_norm_eps", config.norm_eps);
  config.rope = read_rope(json, config.max_length);
  config.tied = json.get("tie_word_embeddings", false);
  config.output_bias =
      (config.family == "llama" || config.family == "qwen3") && json.get("attention_bias", false);
  config.qkv_bias = config.output_bias || config.family == "qwen2";
  config.mlp_bias = config.family == "llama" && json.get("mlp_bias", false);
  config.qk_norm = config.family == "qwen3";
  read_windows(json, config);
  config.attention_dropout = json.get("attention_dropout", 0.0);
  config.padding_token = json.get<std::optional<std::int64_t>>("pad_token_id");
  if (config.padding_token && *config.padding_token < 0) *config.padding_token += config.vocab;
  config.deviation = json.get("initializer_range", config.deviation);
  return config;
}

bool is_windowed(const LlamaConfig& config, std::int64_t layer) {
  return config.window && (config.windowed.empty() || config.windowed[layer]);
}

void write_windows(const LlamaConfig& config, io::Json& json) {
  if (config.family == "llama") return;
  json.erase("layer_types");
  json["sliding_window"] = config.window ? io::Json(*config.window) : io::Json();
  if (config.family != "mistral") json["use_sliding_window"] = config.window.has_value();
  if (!config.window || (config.family == "mistral" && config.windowed.empty())) return;
  for (std::int64_t i = 0; i < config.layers; ++i)
    json["layer_types"].push_back(is_windowed(config, i) ? "sliding_attention" : "full_attention");
}

}  // namespace

std::shared_ptr<LanguageModel> make_llama(const Config& json, const ModelOptions& options) {
  return std::make_shared<Llama>(llama_config_of(json), options);
}

std::string Llama::config_json(const std::string& inherited) const {
  io::Json json = io::Json::parse(inherited);
  json.update({{"architectures", {defaults_of(config_.family).architecture}},
               {"model_type", config_.family},
               {"num_hidden_layers", config_.layers},
               {"hidden_size", config_.width},
               {"intermediate_size", config_.inner_width},
               {"num_attention_heads", config_.heads},
               {"num_key_value_heads", config_.key_value_heads},
               {"head_dim", config_.head_size},
               {"vocab_size", config_.vocab},
               {"max_position_embeddings", config_.max_length},
               {"hidden_act", "silu"},
               {"rms_norm_eps", config_.norm_eps},
               {"tie_word_embeddings", config_.tied},
               {"attention_dropout", config_.attention_dropout}});
  if (config_.output_bias || json.contains("attention_bias")) json["attention_bias"] = config_.output_bias;
  if (config_.mlp_bias || json.contains("mlp_bias")) json["mlp_bias"] = config_.mlp_bias;
  if (config_.padding_token) json["pad_token_id"] = *config_.padding_token;
  write_rope(config_.rope, json);
  write_windows(config_, json);

  const auto traits = [](const LlamaConfig& config) {
    return std::tuple(config.qkv_bias, config.output_bias, config.mlp_bias, config.qk_norm, config.window);
  };
  check(traits(llama_config_of(Config::parse(io::pretty(json)))) == traits(config_), "Llama: the family ",
        config_.family, " cannot have this model's biases, norms or window");
  return io::pretty(json);
}

}  // namespace halftape::train
