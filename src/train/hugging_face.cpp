#include "train/hugging_face.h"

#include <halftape/dry_run.h>
#include <halftape/io/safetensors.h>
#include <halftape/memory.h>

#include <algorithm>
#include <array>

#include "config/refuse.h"
#include "config/yaml.h"
#include "core/log.h"
#include "core/text.h"
#include "io/folder_update.h"
#include "io/json.h"
#include "nn/state_dict.h"
#include "train/companions.h"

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

/// Read as a config, it also takes what people type, such as `True` or a trailing comma.
Config read_config_json(const Path& folder) {
  const io::FolderReading reading(folder);
  return Config::load(io::latest(folder, model_config_name));
}

io::Json json_of(const config::Node& node) {
  if (node.kind == config::Node::Kind::null) return nullptr;
  if (node.kind == config::Node::Kind::scalar) {
    if (node.quoted) return node.text;
    if (const std::optional<bool> value = parse_switch(node.text)) return *value;
    if (io::Json::accept(node.text)) return io::Json::parse(node.text);
    const std::optional<double> number = parse_number<double>(node.text);
    return number ? io::Json(*number) : io::Json(node.text);
  }
  const bool is_map = node.kind == config::Node::Kind::map;
  io::Json json = is_map ? io::Json::object() : io::Json::array();
  for (const std::string& key : node.keys)
    (is_map ? json[key] : json.emplace_back()) = json_of(*node.child(key));
  return json;
}

/// The source's settings, less those that would misdescribe the new weights.
io::Json inherited_settings(const TokenizerFiles& source) {
  io::Json json = json_of(*config::parse_yaml(source.config_json, model_config_name));
  if (!json.is_object()) return io::Json::object();
  for (const char* second_name :
       {"num_hidden_layers", "hidden_size", "num_attention_heads", "max_position_embeddings"})
    json.erase(second_name);
  for (const char* key : {"torch_dtype", "dtype"}) {
    if (json.contains(key)) json[key] = "float32";
  }
  return json;
}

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
  io::Json json = inherited_settings(tokenizer);
  json.update(
      {{"architectures", {"GPT2LMHeadModel"}},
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
       {"tie_word_embeddings", true}});
  for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"}) {
    if (config.dropout > 0 || !json.contains(key)) json[key] = config.dropout;
  }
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
  const io::FolderReading reading(folder);
  // No shape shows these three.
  const GptConfig stored = read_gpt2_config(folder);
  const GptConfig& own = model.config();
  check(stored.heads == own.heads, "the model in ", folder, " has ", stored.heads, " heads, not ", own.heads);
  match_weights(model, open_weights(folder), folder).apply();
  if (stored.activation != own.activation || stored.layer_norm_eps != own.layer_norm_eps) {
    write_log(LogLevel::warning,
              concat("the weights in ", folder, " were trained with ", to_string(stored.activation),
                     " and an eps of ", stored.layer_norm_eps, ", but this model has ",
                     to_string(own.activation), " and ", own.layer_norm_eps));
  }
}

void check_gpt2_folder(const Path& folder) {
  const io::FolderReading reading(folder);
  const GptConfig config = read_gpt2_config(folder);
  const StoredStateDict stored = open_weights(folder);
  const DryRun shapes_only;
  match_weights(Gpt(config), stored, folder);
}

Gpt load_gpt2(const Path& folder) {
  const io::FolderReading reading(folder);
  check_gpt2_folder(folder);
  Gpt model(read_gpt2_config(folder));
  load_gpt2_weights(model, folder);
  return model;
}

TokenizerFiles read_standard_files(const Path& folder) {
  const io::FolderReading reading(folder);
  const Config json = read_config_json(folder);
  TokenizerFiles tokenizer{
      .files = read_tokenizer(folder),
      .config_json = io::read_file(io::latest(folder, model_config_name), config::max_text_bytes)};
  for (const char* key : special_id_keys) {
    const Config id = json[key];
    if (!id.is_null())
      tokenizer.special_ids[key] =
          id.is_list() ? id.as<std::vector<std::int64_t>>() : std::vector{id.as<std::int64_t>()};
  }
  return tokenizer;
}

TokenizerFiles read_tokenizer_files(const Path& folder) {
  const io::FolderReading reading(folder);
  TokenizerFiles all = read_standard_files(folder);
  all.other_files = read_other_companions(folder);
  return all;
}

void write_gpt2_files(const Gpt& model, const Path& drafts, const TokenizerFiles& tokenizer) {
  for (const auto& [name, contents] : tokenizer.other_files) {
    const Path file = drafts / inside_folder(name);
    io::make_folders(file.parent_path());
    if (!io::is_present(file)) io::replace_file(file, contents);
  }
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
