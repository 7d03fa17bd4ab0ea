#include "models/peft.h"

#include <halftape/io/safetensors.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/text.h"
#include "io/folder_update.h"
#include "io/json.h"
#include "models/families.h"
#include "models/hugging_face.h"
#include "nn/state_dict.h"

namespace halftape::train {
namespace {

using config::Config;
using io::Path;

constexpr const char* adapter_version_key = "halftape_format_version";
constexpr const char* adapter_version = "1";

/// Whether the key changes the arithmetic, or adds tensors, when it is set. PEFT names each new variant of
/// LoRA `use_X` or `X_config`; EVA only chooses the first values.
bool names_a_variant(const std::string& key) {
  constexpr std::array others{"lora_bias",         "modules_to_save",   "trainable_token_indices",
                              "layer_replication", "target_parameters", "alora_invocation_tokens"};
  return (key.starts_with("use_") && key != "use_rslora") ||
         (key.ends_with("_config") && key != "eva_config") || std::ranges::count(others, key) > 0;
}

/// These take part of the base weights into the adapter, so it is no correction of the original model.
constexpr std::array weight_changing_starts{"pissa", "olora", "corda", "loftq", "lora_ga", "astra"};

std::string key_of(const LoraSite& site, const char* part) {
  return concat("base_model.model.", site.name, '.', part, ".weight");
}

bool is_set(const Config& value) {
  if (value.is_map() || value.is_list()) return !value.keys().empty();
  return !value.is_null() && parse_switch(value.as<std::string>()) != false;
}

Config read_adapter_config(const Path& folder) {
  const Path path = io::latest(folder, adapter_config_name);
  check(io::is_present(path), "there is no adapter in ", folder, ": it has no ", adapter_config_name);
  Config json = Config::load(path);
  if (!json.is_map() || json.keys().empty()) refuse_at(json, "expected an adapter's settings in ", path);
  const auto word = [&](const char* key, const char* fallback) {
    return lower_case(json.get<std::string>(key, fallback));
  };
  if (word("peft_type", "lora") != "lora") refuse_at(json["peft_type"], "only LORA is supported");
  if (word("bias", "none") != "none") refuse_at(json["bias"], "only none is supported");
  for (const char* start : weight_changing_starts) {
    if (word("init_lora_weights", "").starts_with(start))
      refuse_at(json["init_lora_weights"], "it changes the base weights, which is not supported");
  }
  for (const std::string& key : json.keys()) {
    if (names_a_variant(key) && is_set(json[key])) refuse_at(json[key], "it is not supported");
    // A key in other letters would be passed over, and its default would give another scale.
    if (key != lower_case(key))
      throw config::ConfigError(concat(json.where(key), ": expected a key in lower case"));
  }
  return json;
}

/// The value of `pattern_key` for this layer, else that of `key`. PEFT takes the patterns for regular
/// expressions, but writes only names.
template <class T>
T layer_setting(const Config& json, const char* key, const char* pattern_key, const std::string& layer,
                T fallback) {
  const auto patterns = json.get<Config>(pattern_key, {});
  const std::vector<std::string> keys = patterns.keys();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const bool anchored = keys[i].starts_with('^');
    std::string name = keys[i].substr(anchored ? 1 : 0);
    for (std::size_t at = 0; (at = name.find("\\.", at)) != std::string::npos;) name.erase(at, 1);
    if (name.find_first_of("\\^$*+?|()[]{}") != std::string::npos)
      refuse_at(patterns, "expected layers' names, got the regular expression '", keys[i], "'");
    if (anchored ? layer == name : has_ending(layer, name)) return patterns.values()[i].as<T>();
  }
  return json.get(key, fallback);
}

LoraOptions options_for(const Config& json, const std::string& layer) {
  return {.rank = layer_setting<std::int64_t>(json, "r", "rank_pattern", layer, 8),
          .alpha = layer_setting(json, "lora_alpha", "alpha_pattern", layer, 8.0),
          .dropout = json.get("lora_dropout", 0.0),
          .rank_stabilized = json.get("use_rslora", false)};
}

StoredTensor take(StoredStateDict& stored, const std::string& key, const Shape& shape, const Path& file) {
  const auto entry = stored.extract(key);
  check(!entry.empty(), file, " has no '", key, "'");
  check(entry.mapped().shape == shape && is_floating(entry.mapped().dtype), file, ": by the model and ",
        adapter_config_name, ", '", key, "' should be floating and ", shape, ", but it is ",
        entry.mapped().dtype, ' ', entry.mapped().shape);
  return entry.mapped();
}

/// The last parts of the layers' names if those select no others, else the whole names.
std::set<std::string> target_modules(const std::vector<LoraSite>& sites) {
  std::set<std::string> whole;
  std::set<std::string> endings;
  const auto ending = [](const LoraSite& site) { return site.name.substr(site.name.rfind('.') + 1); };
  for (const LoraSite& site : sites) {
    if (!site.lora()) continue;
    whole.insert(site.name);
    endings.insert(ending(site));
  }
  const auto is_extra = [&](const LoraSite& site) { return !site.lora() && endings.contains(ending(site)); };
  return std::ranges::any_of(sites, is_extra) ? whole : endings;
}

/// PEFT's own files have whole numbers.
io::Json alpha_of(const LoraOptions& options) {
  const double alpha = options.alpha.value();
  return std::abs(alpha) < 1e9 && alpha == std::floor(alpha) ? io::Json(static_cast<std::int64_t>(alpha))
                                                             : io::Json(alpha);
}

}  // namespace

bool is_adapter_folder(const Path& folder) {
  return io::is_present(io::latest(folder, adapter_config_name)) &&
         !io::is_present(io::latest(folder, model_config_name));
}

BaseModel base_of_adapter(const Path& folder) {
  const io::FolderReading reading(folder);
  const Config json = read_adapter_config(folder);
  return {json.get<std::string>("base_model_name_or_path", ""), json.get<std::string>("revision", "")};
}

std::vector<StoredLora> open_adapter(const nn::Module& model, const Path& folder) {
  const io::FolderReading reading(folder);
  const Config json = read_adapter_config(folder);
  const Path file = io::latest(folder, adapter_weights_name);
  check(io::is_present(file), folder, " holds no ", adapter_weights_name,
        "; weights in other formats are not read");
  const io::Metadata metadata = io::safetensors_metadata(file);
  if (const auto version = metadata.find(adapter_version_key); version != metadata.end())
    check(version->second == adapter_version, file, " has format version ", version->second,
          ", and this halftape reads version ", adapter_version);

  StoredStateDict stored = io::open_safetensors(file);
  std::vector<StoredLora> layers;
  for (const LoraSite& site : lora_sites(model)) {
    if (!stored.contains(key_of(site, "lora_A"))) continue;
    const LoraOptions options = options_for(json, site.name);
    const Shape& shape = site.layer->weight_shape();
    layers.push_back({site, options, take(stored, key_of(site, "lora_A"), {options.rank, shape[1]}, file),
                      take(stored, key_of(site, "lora_B"), {shape[0], options.rank}, file)});
    // PEFT stores a copy of an adapted head's frozen weight.
    if (stored.contains(key_of(site, "base_layer"))) take(stored, key_of(site, "base_layer"), shape, file);
  }
  std::vector<std::string> others;
  for (const auto& entry : stored) others.push_back(entry.first);
  check(others.empty(), file,
        " holds tensors that are no LoRA of one of this model's linear layers: ", listing(others));
  check(!layers.empty(), file, " holds no tensors");
  return layers;
}

void add_adapter_layers(nn::Module& model, const Path& folder) {
  std::vector<std::pair<nn::Adaptable*, std::shared_ptr<Lora>>> adapters;
  for (const StoredLora& stored : open_adapter(model, folder))
    adapters.emplace_back(stored.site.layer, std::make_shared<Lora>(*stored.site.layer, stored.options));
  freeze_for_lora(model);
  for (const auto& [layer, lora] : adapters) layer->set_adapter(lora);
}

void load_adapter_weights(nn::Module& model, const Path& folder) {
  StateDict own;
  for (const LoraSite& site : lora_sites(model)) {
    if (const auto lora = site.lora())
      own.insert({{key_of(site, "lora_A"), lora->down()}, {key_of(site, "lora_B"), lora->up()}});
  }
  StoredStateDict values;
  const std::vector<StoredLora> layers = open_adapter(model, folder);
  for (const StoredLora& layer : layers)
    values.insert({{key_of(layer.site, "lora_A"), layer.down}, {key_of(layer.site, "lora_B"), layer.up}});
  const CheckedLoad load(own, values, concat("the adapter in ", folder, " does not fit the model's"));
  for (const StoredLora& layer : layers) {
    const double scale = lora_scale(layer.site.lora()->options());
    check(lora_scale(layer.options) == scale, "the adapter in ", folder, " has the scale ",
          lora_scale(layer.options), ", not ", scale);
  }
  load.apply();
}

void load_adapter(nn::Module& model, const Path& folder) {
  const io::FolderReading reading(folder);
  add_adapter_layers(model, folder);
  load_adapter_weights(model, folder);
}

void write_adapter_files(const nn::Module& model, const Path& drafts, const BaseModel& base) {
  const std::vector<LoraSite> sites = lora_sites(model);
  const auto first = std::ranges::find_if(sites, [](const LoraSite& site) { return site.lora() != nullptr; });
  check(first != sites.end(), "save_adapter: the model has no adapter");
  const LoraOptions usual = first->lora()->options();
  const auto or_null = [](const std::string& text) { return text.empty() ? io::Json() : io::Json(text); };
  io::Json json{
      {"peft_type", "LORA"},
      {"task_type", or_null(dynamic_cast<const LanguageModel*>(&model) != nullptr ? "CAUSAL_LM" : "")},
      {"base_model_name_or_path", or_null(base.name)},
      {"revision", or_null(base.revision)},
      {"r", usual.rank},
      {"lora_alpha", alpha_of(usual)},
      {"lora_dropout", usual.dropout},
      {"use_rslora", usual.rank_stabilized},
      {"bias", "none"},
      {"fan_in_fan_out", first->is_transposed},
      {"inference_mode", true},
      {"target_modules", target_modules(sites)}};
  StateDict tensors;
  for (const LoraSite& site : sites) {
    const std::shared_ptr<Lora> lora = site.lora();
    if (!lora) continue;
    tensors.insert({{key_of(site, "lora_A"), lora->down()}, {key_of(site, "lora_B"), lora->up()}});
    if (lora->options().rank != usual.rank) json["rank_pattern"][site.name] = lora->options().rank;
    if (lora->options().alpha != usual.alpha) json["alpha_pattern"][site.name] = alpha_of(lora->options());
  }
  io::replace_file(drafts / adapter_config_name, io::pretty(json));
  // PEFT warns of a key in the config that it does not know.
  io::save_safetensors(drafts / adapter_weights_name, tensors, {{adapter_version_key, adapter_version}});
}

void save_adapter(const nn::Module& model, const Path& folder, const BaseModel& base,
                  const TokenizerFiles& tokenizer) {
  const io::FolderUpdate update(folder);
  write_companions(update.drafts(), tokenizer);
  write_adapter_files(model, update.drafts(), base);
  update.commit();
}

}  // namespace halftape::train
