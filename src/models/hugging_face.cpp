#include "models/hugging_face.h"

#include <halftape/dry_run.h>
#include <halftape/io/safetensors.h>
#include <halftape/memory.h>

#include <algorithm>
#include <array>

#include "config/yaml.h"
#include "core/state.h"
#include "core/text.h"
#include "io/folder_update.h"
#include "io/json.h"
#include "models/companions.h"
#include "models/families.h"
#include "models/peft.h"
#include "models/quantized.h"
#include "nn/init.h"
#include "nn/state_dict.h"

namespace halftape::train {
namespace {

using config::Config;
using io::Path;

constexpr int format_version = 1;
constexpr const char* head_name = "lm_head.weight";
constexpr std::array special_id_keys{"bos_token_id", "eos_token_id", "pad_token_id"};
/// The key of transformers 5, then that of 4.
constexpr std::array dtype_keys{"dtype", "torch_dtype"};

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

const char* torch_name(DType dtype) {
  return dtype == DType::bf16 ? "bfloat16" : dtype == DType::f16 ? "float16" : "float32";
}

/// FP32 unless all the matrices have one half type.
DType common_dtype(const StoredStateDict& weights) {
  std::optional<DType> common;
  for (const auto& [name, stored] : weights) {
    if (stored.shape.size() == 2)
      common = common.value_or(stored.dtype) == stored.dtype ? stored.dtype : DType::f32;
  }
  return common && is_half(*common) ? *common : DType::f32;
}

/// The source's settings, as they hold for new weights of this type.
io::Json inherited_settings(const TokenizerFiles& source, DType dtype) {
  io::Json json = json_of(*config::parse_yaml(source.config_json, model_config_name));
  if (!json.is_object()) json = io::Json::object();
  json["halftape_format_version"] = format_version;
  for (const char* key : dtype_keys) {
    if (json.contains(key)) json[key] = torch_name(dtype);
  }
  for (const char* key : special_id_keys) json[key] = nullptr;
  for (const auto& [key, ids] : source.special_ids)
    json[key] = ids.size() == 1 ? io::Json(ids[0]) : io::Json(ids);
  return json;
}

/// Under the names of `weights_as_in_file`, also if the body was saved alone.
StoredStateDict open_weights(const FileLayout& layout, const Path& folder) {
  const StoredStateDict stored = io::open_safetensors(folder);
  const std::string prefix = filter_state_dict(stored, layout.body_prefix).empty() ? layout.body_prefix : "";
  StoredStateDict weights;
  for (const auto& entry : stored) {
    const std::string& name = entry.first;
    if (std::ranges::none_of(layout.ignored_endings,
                             [&](const std::string& ending) { return name.ends_with(ending); }))
      weights.emplace(name == head_name ? name : prefix + name, entry.second);
  }
  return weights;
}

CheckedLoad match_weights(const LanguageModel& model, const StoredStateDict& stored, const Path& folder) {
  const StateDict views = weights_as_in_file(model);
  nn::NamedTensors targets(views.begin(), views.end());
  // A tied head may be stored as well as its table, or in its place.
  for (const auto& [own, parameter] : model.named_parameters()) {
    if (parameter.is_same(model.head_weight()) && own != head_name)
      targets.emplace_back(head_name, views.at(name_in_file(model.file_layout(), own)));
  }
  return {targets, stored, {}, concat("the weights in ", folder, " do not fit the model")};
}

}  // namespace

Config read_model_config(const Path& folder) {
  const io::FolderReading reading(folder);
  Config json = Config::load(io::latest(folder, model_config_name));
  if (!json.is_map() || json.keys().empty())
    refuse_at(json, "expected a model's settings in ", folder / model_config_name);
  return json;
}

bool is_gpt2(const Config& json) { return json.get<std::string>("model_type", "gpt2") == "gpt2"; }

std::shared_ptr<LanguageModel> make_model(const Config& json, const ModelOptions& options) {
  check(options.dtype == DType::f32 || is_half(options.dtype), "expected a model of f32, bf16 or f16, got ",
        options.dtype);
  if (!json["quantization_config"].is_null())
    refuse_at(json["quantization_config"], "quantised weights are not supported");
  const auto type = json.get<std::string>("model_type", "gpt2");
  std::vector<std::string_view> known;
  for (const Family& family : families) {
    if (family.model_type == type) return family.make(json, options);
    known.push_back(family.model_type);
  }
  refuse_at(json["model_type"], "expected one of ", listing(known, known.size()), ", got '", type, "'");
}

std::shared_ptr<LanguageModel> build_in_place(const std::function<std::shared_ptr<LanguageModel>()>& build,
                                              const ModelOptions& options) {
  const TensorOptions where{options.dtype, options.device};
  const ScopedValue<const TensorOptions*> blank(nn::blank_matrices,
                                                options.random_weights ? nullptr : &where);
  std::shared_ptr<LanguageModel> model = build();
  if (options.dtype != DType::f32) model->to(options.dtype);
  if (!options.is_trained()) {
    for (const Tensor& parameter : model->parameters()) parameter.set_requires_grad(false);
  }
  if (options.quantize == Quantization::nf4) quantize_blocks(*model);
  model->to(options.device);
  return model;
}

DType stored_dtype(const Path& folder) {
  const io::FolderReading reading(folder);
  for (const char* name : {weights_name, "model.safetensors.index.json"}) {
    if (io::is_present(io::latest(folder, name))) return common_dtype(io::open_safetensors(folder));
  }
  const Config json = read_model_config(folder);
  const auto named = json.get(dtype_keys[0], json.get<std::string>(dtype_keys[1], ""));
  for (const DType dtype : {DType::bf16, DType::f16}) {
    if (named == torch_name(dtype)) return dtype;
  }
  return DType::f32;
}

std::string name_in_file(const FileLayout& layout, std::string own) {
  for (const auto& [ours, theirs] : layout.renamings) {
    if (const std::size_t at = own.find(ours); at != std::string::npos) own.replace(at, ours.size(), theirs);
  }
  return own == head_name ? own : layout.body_prefix + own;
}

StateDict weights_as_in_file(const LanguageModel& model) {
  const FileLayout layout = model.file_layout();
  const std::string blocks = model.blocks_name() + '.';
  StateDict views;
  for (const auto& [own, tensor] : model.state_dict()) {
    if (is_adapter_weight(own)) continue;
    const bool transposed = layout.transposes_blocks && tensor.dim() == 2 && own.starts_with(blocks);
    views.emplace(name_in_file(layout, own), transposed ? transpose(tensor, 0, 1) : tensor);
  }
  return views;
}

StoredStateDict open_weights_for(const LanguageModel& model, const Path& folder) {
  StoredStateDict stored = open_weights(model.file_layout(), folder);
  match_weights(model, stored, folder);
  return stored;
}

void load_weights(LanguageModel& model, const Path& folder) {
  const io::FolderReading reading(folder);
  match_weights(model, quantized_as_read(model, open_weights(model.file_layout(), folder)), folder).apply();
}

void check_model_folder(const Path& folder) {
  const io::FolderReading reading(folder);
  const DryRun shapes_only;
  open_weights_for(*make_model(read_model_config(folder), {.random_weights = false}), folder);
}

std::shared_ptr<LanguageModel> build_model(const Path& folder, const ModelOptions& options) {
  return make_model(read_model_config(folder), options);
}

std::shared_ptr<LanguageModel> load_model(const Path& folder, const LoadModelOptions& options) {
  const io::FolderReading reading(folder);
  check_model_folder(folder);
  check(options.trained_dtype == DType::f32 || options.trained_dtype == DType::bf16,
        "load_model: expected a trained_dtype of f32 or bf16, got ", options.trained_dtype);
  const bool frozen = options.frozen || options.quantize != Quantization::none;
  auto model = build_model(folder, {frozen ? stored_dtype(folder) : options.trained_dtype, options.device,
                                    false, options.quantize});
  for (const Tensor& parameter : model->parameters()) parameter.set_requires_grad(!frozen);
  load_weights(*model, folder);
  return model;
}

TokenizerFiles read_standard_files(const Path& folder) {
  const io::FolderReading reading(folder);
  TokenizerFiles tokenizer{.files = read_tokenizer(folder)};
  if (is_adapter_folder(folder)) return tokenizer;
  const Config json = read_model_config(folder);
  tokenizer.config_json = io::read_file(io::latest(folder, model_config_name), config::max_text_bytes);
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

void write_companions(const Path& drafts, const TokenizerFiles& tokenizer) {
  for (const auto& [name, contents] : tokenizer.other_files) {
    const Path file = drafts / inside_folder(name);
    io::make_folders(file.parent_path());
    if (!io::is_present(file)) io::replace_file(file, contents);
  }
  for (const auto& [name, contents] : tokenizer.files)
    io::replace_file(drafts / Path(name).filename(), contents);
}

void write_model_files(const LanguageModel& model, const StoredStateDict& weights, const Path& drafts,
                       const TokenizerFiles& tokenizer) {
  check(!has_quantized_layer(model), "a quantised model cannot be saved as a folder; save its adapter");
  write_companions(drafts, tokenizer);
  io::replace_file(drafts / model_config_name,
                   model.config_json(io::pretty(inherited_settings(tokenizer, common_dtype(weights)))));
  io::save_safetensors(drafts / weights_name, weights);
}

void save_model(const LanguageModel& model, const Path& folder, const TokenizerFiles& tokenizer) {
  check(!has_lora(model), "save_model: the model has an adapter; call save_adapter, or merge_lora first");
  const io::FolderUpdate update(folder);
  write_model_files(model, weights_as_in_file(model), update.drafts(), tokenizer);
  update.commit();
}

}  // namespace halftape::train
