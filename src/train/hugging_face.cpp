#include "train/hugging_face.h"

#include <halftape/dry_run.h>
#include <halftape/io/safetensors.h>
#include <halftape/memory.h>

#include <algorithm>
#include <array>

#include "config/refuse.h"
#include "core/text.h"
#include "io/folder_update.h"
#include "io/json.h"
#include "nn/state_dict.h"

namespace halftape::train {
namespace {

using config::Config;
using io::Path;

constexpr int format_version = 1;
constexpr std::string_view body_prefix = "transformer.";

struct Renaming {
  std::string_view ours;
  std::string_view theirs;
};

constexpr std::array renamings{Renaming{".norm1.", ".ln_1."},
                               Renaming{".norm2.", ".ln_2."},
                               Renaming{".self_attn.in_proj_", ".attn.c_attn."},
                               Renaming{".self_attn.out_proj.", ".attn.c_proj."},
                               Renaming{".linear1.", ".mlp.c_fc."},
                               Renaming{".linear2.", ".mlp.c_proj."}};

/// The first name of each is the one written.
constexpr std::array<std::pair<std::string_view, nn::Activation>, 7> activations{
    {{"gelu_new", nn::Activation::gelu_tanh},
     {"gelu_pytorch_tanh", nn::Activation::gelu_tanh},
     {"gelu_fast", nn::Activation::gelu_tanh},
     {"gelu", nn::Activation::gelu},
     {"relu", nn::Activation::relu},
     {"silu", nn::Activation::silu},
     {"swish", nn::Activation::silu}}};

constexpr std::array special_id_keys{"bos_token_id", "eos_token_id", "pad_token_id"};
constexpr std::array tokenizer_files{
    "tokenizer.json",    "tokenizer_config.json", "vocab.json", "merges.txt", "special_tokens_map.json",
    "added_tokens.json", "generation_config.json"};

/// The model's own tensors under GPT-2's names, as views in its layout. So copying into them loads the model.
StateDict in_gpt2_layout(const Gpt& model, std::string_view prefix) {
  StateDict views;
  for (const auto& [ours, tensor] : model.state_dict()) {
    std::string name = ours;
    for (const Renaming& renaming : renamings) {
      if (const std::size_t at = name.find(renaming.ours); at != std::string::npos)
        name.replace(at, renaming.ours.size(), renaming.theirs);
    }
    // A block's matrices are stored [in, out].
    views.emplace(concat(prefix, name), name != ours && tensor.dim() == 2 ? transpose(tensor, 0, 1) : tensor);
  }
  return views;
}

/// JSON is YAML too, and read as that it also takes what people type, such as `True` or a trailing comma.
Config read_config_json(const Path& folder) { return Config::load(io::latest(folder, model_config_name)); }

nn::Activation activation_of(const Config& json) {
  const auto name = json.get<std::string>("activation_function", "gelu_new");
  for (const auto& [known, activation] : activations) {
    if (known == name) return activation;
  }
  refuse_at(json["activation_function"], "expected gelu_new, gelu, relu or silu, got '", name, "'");
}

void check_supported(const Config& json) {
  if (json.get<std::string>("model_type", "gpt2") != "gpt2")
    refuse_at(json["model_type"], "expected gpt2, got '", json.get<std::string>("model_type"), "'");
  for (const auto& [key, supported] : {std::pair{"scale_attn_weights", true},
                                       {"scale_attn_by_inverse_layer_idx", false},
                                       {"add_cross_attention", false},
                                       {"tie_word_embeddings", true}}) {
    if (json.get(key, supported) != supported)
      refuse_at(json[key], "only ", std::boolalpha, supported, " is supported");
  }
}

io::Json config_json(const GptConfig& config, const TokenizerFiles& tokenizer) {
  io::Json json{
      {"architectures", {"GPT2LMHeadModel"}},
      {"model_type", "gpt2"},
      {"halftape_format_version", format_version},
      {"n_layer", config.layers},
      {"n_embd", config.width},
      {"n_head", config.heads},
      {"n_inner", config.inner_width ? io::Json(*config.inner_width) : io::Json()},
      {"n_positions", config.max_length},
      {"vocab_size", config.vocab},
      {"layer_norm_epsilon", config.layer_norm_eps},
      {"activation_function",
       std::ranges::find(activations, config.activation, &decltype(activations)::value_type::second)->first},
      {"tie_word_embeddings", true}};
  for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"}) json[key] = config.dropout;
  for (const char* key : special_id_keys) json[key] = nullptr;
  for (const auto& [key, ids] : tokenizer.special_ids)
    json[key] = ids.size() == 1 ? io::Json(ids[0]) : io::Json(ids);
  return json;
}

StoredStateDict open_weights(const Path& folder) {
  StoredStateDict stored = io::open_safetensors(folder);
  // Older files hold each block's causal mask.
  std::erase_if(stored, [](const auto& entry) {
    return entry.first.ends_with(".attn.bias") || entry.first.ends_with(".attn.masked_bias");
  });
  return stored;
}

CheckedLoad match_weights(const Gpt& model, const StoredStateDict& stored, const Path& folder) {
  const std::string_view prefix = filter_state_dict(stored, body_prefix).empty() ? "" : body_prefix;
  const StateDict views = in_gpt2_layout(model, prefix);
  nn::NamedTensors targets(views.begin(), views.end());
  targets.emplace_back("lm_head.weight", views.at(concat(prefix, "wte.weight")));
  return {targets, stored, {}, concat("the weights in ", folder, " do not fit the model")};
}

}  // namespace

GptConfig read_gpt2_config(const Path& folder) {
  const Config json = read_config_json(folder);
  if (!json.is_map() || json.keys().empty())
    refuse_at(json, "expected a model's settings in ", folder / model_config_name);
  check_supported(json);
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

void load_gpt2_weights(Gpt& model, const Path& folder) {
  // No shape shows the number of heads.
  const std::int64_t heads = read_gpt2_config(folder).heads;
  check(heads == model.config().heads, "the model in ", folder, " has ", heads, " heads, not ",
        model.config().heads);
  match_weights(model, open_weights(folder), folder).apply();
}

void check_gpt2_folder(const Path& folder) {
  const GptConfig config = read_gpt2_config(folder);
  const StoredStateDict stored = open_weights(folder);
  const DryRun shapes_only;
  match_weights(Gpt(config), stored, folder);
}

Gpt load_gpt2(const Path& folder) {
  check_gpt2_folder(folder);
  Gpt model(read_gpt2_config(folder));
  load_gpt2_weights(model, folder);
  return model;
}

TokenizerFiles read_tokenizer_files(const Path& folder) {
  TokenizerFiles tokenizer;
  for (const char* name : tokenizer_files) {
    const Path file = io::latest(folder, name);
    if (io::is_present(file)) tokenizer.files[name] = io::read_file(file, 256 * MiB);
  }
  const Config json = read_config_json(folder);
  for (const char* key : special_id_keys) {
    const Config id = json[key];
    if (!id.is_null())
      tokenizer.special_ids[key] =
          id.is_list() ? id.as<std::vector<std::int64_t>>() : std::vector{id.as<std::int64_t>()};
  }
  return tokenizer;
}

void write_gpt2_files(const Gpt& model, const Path& drafts, const TokenizerFiles& tokenizer) {
  for (const auto& [name, contents] : tokenizer.files)
    io::replace_file(drafts / Path(name).filename(), contents);
  io::replace_file(drafts / model_config_name, io::pretty(config_json(model.config(), tokenizer)));
  io::save_safetensors(drafts / weights_name, in_gpt2_layout(model, body_prefix));
}

void save_gpt2(const Gpt& model, const Path& folder, const TokenizerFiles& tokenizer) {
  const io::FolderUpdate update(folder);
  write_gpt2_files(model, update.drafts(), tokenizer);
  update.commit();
}

}  // namespace halftape::train
