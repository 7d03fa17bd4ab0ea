#include <halftape/train/job.h>
#include <halftape/train/records.h>
#include <halftape/train/training_state.h>

#include <array>
#include <map>
#include <set>

#include "config/nearest.h"
#include "config/refuse.h"
#include "config/yaml.h"
#include "core/log.h"
#include "core/text.h"
#include "io/folder_update.h"
#include "job/settings.h"
#include "models/hugging_face.h"
#include "models/peft.h"

namespace halftape::train {
namespace {

using config::Config;

constexpr int config_version = 2;
/// In batches of the preset's size, so that no flag changes the rows.
constexpr std::int64_t default_val_batches = 20;
constexpr double gpt2_tuning_lr = 1e-4;
constexpr double full_tuning_lr = 2e-5;
constexpr double lora_lr = 5e-4;
/// Dropping a key copies its section.
constexpr std::size_t max_dropped_keys = 1000;

constexpr std::string_view defaults_yaml = R"(
format_version: 2
preset: tiny
pretrained: null
revision: null
from_scratch: false
adapter: null
quantize: null
model: {_target_: halftape.train.Gpt}
lora: {rank: null, alpha: null, targets: null, dropout: null}
optimizer: {_target_: halftape.optim.AdamW, lr: null, weight_decay: 0.1, max_grad_norm: 1, state_dtype: fp32}
schedule: {_target_: halftape.optim.warmup_cosine}
scaler: {_target_: halftape.LossScaler, init_scale: 65536, growth_interval: 2000}
data: null
val_data: null
val_split: null
tokenize: true
date: null
batch: null
seq: ${model.max_length}
accumulate: 1
shuffle: true
draw_by: step
steps: 300
epochs: null
seed: 1337
device: auto
precision: null
weights: fp32
residual: fp32
head_rows: null
update_in_backward: false
recompute: null
budget: null
plan: null
offload: true
host_budget: null
shard: false
cuda_graph: null
val_every: 100
val_batches: null
val_at_start: false
keep_best: false
out: null
save_every: 0
sample: 200
)";

/// Defaults that come and go with a section's target.
const std::map<std::string, std::string_view> target_defaults{
    {"halftape.optim.AdamW", "{beta1: 0.9, beta2: 0.95, eps: 1e-8}"},
    {"halftape.optim.Lion", "{beta1: 0.9, beta2: 0.99}"},
    {"halftape.optim.SGD", "{momentum: 0, nesterov: false}"},
    {"halftape.optim.warmup_cosine", "{warmup_steps: null, total_steps: '${steps}', min_factor: 0.1}"},
    {"halftape.optim.constant", "{warmup_steps: 0}"}};

constexpr std::array sections{"model", "optimizer", "schedule", "scaler"};

std::vector<std::string> known_keys() { return Config::parse(defaults_yaml).keys(); }

GptPreset preset_at(const Config& part) try {
  return gpt_preset(lower_case(part.as<std::string>()));
} catch (const Error&) {
  refuse_at(part, "expected tiny, small or gpt2; a folder goes under the key pretrained");
}

void set_gpt_shape(Config& config, const GptConfig& model) {
  config.set("model.layers", model.layers);
  config.set("model.width", model.width);
  config.set("model.heads", model.heads);
  config.set("model.max_length", model.max_length);
  config.set("model.vocab", model.vocab);
  config.set("model.dropout", model.dropout);
  config.set("model.inner_width", model.inner_width);
  config.set("model.layer_norm_eps", model.layer_norm_eps);
  config.set("model.activation", std::string(to_string(model.activation)));
}

/// The keys that say for good where the model comes from: a commit on the hub, and an adapter's base.
Config found_source(const Config& choices, const JobOptions& options) {
  const ModelSource given = source_in(choices, options);
  Config found;
  if (given.model.name.empty()) return found;
  const ModelSource source = ModelSource::find(given.model, given.adapter, given.progress);
  if (source.adapter.empty() != given.adapter.empty()) found.set("pretrained", source.model.name);
  found.set("revision", source.model.revision.empty() ? Config(std::nullopt) : Config(source.model.revision));
  if (!source.adapter.empty()) found.set("adapter", source.adapter);
  return found;
}

void set_fine_tuning_defaults(Config& config, const Config& choices, const ModelSource& source) {
  const bool names_records = is_record_file(path_at(choices["data"])) && choices.get<bool>("tokenize");
  const io::Path folder = source.model_folder(names_records ? io::HubFiles::tokenizer : io::HubFiles::config);
  const bool gpt2 = is_gpt2(read_model_config(folder));
  const bool packs = names_records && (!gpt2 || has_tokenizer(folder));
  if (gpt2) {
    set_gpt_shape(config, read_gpt2_config(folder));
  } else {
    config.set("model._target_", folder_model_target);
    for (const char* key : {"layers", "width", "heads", "max_length", "vocab", "dropout"})
      config.set(concat("model.", key), std::nullopt);
  }
  const bool adapts =
      !source.adapter.empty() || (choices["lora"].is_map() && !choices["lora.rank"].is_null());
  config.set("optimizer.lr", choices.get<bool>("from_scratch") ? gpt_preset("gpt2").lr
                             : adapts                          ? lora_lr
                             : gpt2                            ? gpt2_tuning_lr
                                                               : full_tuning_lr);
  config.set("batch", gpt2 && !packs ? gpt_preset("gpt2").batch : 1);
  if (!gpt2 || packs) config.set("seq", std::nullopt);
  if (packs) config.set("epochs", 1);
  config.set("val_at_start", true);
}

/// With the model, batch and learning rate that `choices` name.
Config defaults_for(const Config& choices, const JobOptions& options) {
  Config config = Config::parse(defaults_yaml);
  const GptPreset preset = preset_at(choices.get<Config>("preset", "tiny"));
  if (const ModelSource source = source_in(choices, options); !source.model.name.empty()) {
    set_fine_tuning_defaults(config, choices, source);
  } else {
    set_gpt_shape(config, preset.config);
    config.set("optimizer.lr", preset.lr);
    config.set("batch", preset.batch);
  }
  return config;
}

/// The highest layer that has the key: 3 for the settings, 2 for an override, 1 for the file, else 0.
int height_of(const std::string& key, const Config& file, const JobOptions& options) {
  const auto assigns = [&](const std::string& assignment) {
    return assignment.substr(std::min(assignment.find_first_not_of('+'), assignment.size()))
        .starts_with(key + '=');
  };
  return options.settings.contains(key)                    ? 3
         : std::ranges::any_of(options.overrides, assigns) ? 2
         : file.contains(key)                              ? 1
                                                           : 0;
}

/// Of `steps` and `epochs`, the one that was given higher up counts, and `steps` on a tie.
void choose_duration(Config& config, const Config& file, const JobOptions& options) {
  const int steps = height_of("steps", file, options);
  if (steps > 0 && steps >= height_of("epochs", file, options)) config.set("epochs", std::nullopt);
  if (options.resume.empty() && !config["epochs"].is_null() && height_of("val_every", file, options) == 0)
    config.set("val_every", std::nullopt);
}

/// Version 1 read all text as bytes, and drew the rows of each micro-batch on its own. With one in a step,
/// that is today's order.
void migrate(Config& layer) {
  if (layer.get("format_version", 0) != 1) return;
  layer.set("format_version", config_version);
  for (const char* key : {"tokenize", "val_at_start"}) {
    if (!layer.contains(key)) layer.set(key, false);
  }
  if (!layer.contains("draw_by") && layer.get<std::string>("accumulate", "1") != "1")
    layer.set("draw_by", "micro_batch");
}

/// On top of today's defaults, so that a key which did not exist then has a value.
Config saved_config(const std::filesystem::path& folder) {
  const io::Metadata metadata = training_state_metadata(folder);
  check(metadata.contains(saved_config_key), "the training state in ", folder, " holds no job's config");
  Config config = Config::parse(defaults_yaml);
  for (const char* section : sections) config.set(section, std::nullopt);
  Config saved = Config::parse(metadata.at(saved_config_key), concat("the config saved in ", folder));
  migrate(saved);
  config.merge(saved);
  config.set("out", folder.string());
  if (!config["plan"].is_null()) config.set("plan", io::latest(folder, saved_plan_name).string());
  return config;
}

/// A layer that names another target than the one chosen loses that one's arguments, but for those that every
/// optimiser has.
void retarget(Config& layer, const std::string& section, const std::string& chosen) {
  if (layer.get(section + "._target_", chosen) == chosen) return;
  const std::set<std::string> shared{"_target_", "lr", "weight_decay", "max_grad_norm", "state_dtype"};
  const std::vector<std::string> keys = layer[section].keys();
  if (keys.size() > max_dropped_keys)
    refuse_at(layer[section], "expected at most ", max_dropped_keys, " keys, got ", keys.size());
  for (const std::string& key : keys) {
    if (!shared.contains(key)) layer.apply_override(concat('~', section, '.', key));
  }
}

void add_target_defaults(Config& base, const std::string& section, const std::string& target) {
  if (!target_defaults.contains(target)) return;
  Config defaults;
  defaults.set(section, Config::parse(target_defaults.at(target)));
  for (const std::string& key : defaults[section].keys()) {
    if (base[section].contains(key)) defaults.apply_override(concat('~', section, '.', key));
  }
  base.merge(defaults);
}

/// A new way to save memory takes the place of the one that a resumed run had.
void drop_replaced_choices(Config& base, const Config& chosen) {
  const auto is_new = [&](const char* key) {
    return chosen.get<std::string>(key, "") != base.get<std::string>(key, "");
  };
  if (!is_new("budget") && !is_new("plan") && !is_new("recompute")) return;
  if (is_new("plan")) base.set("budget", std::nullopt);
  for (const char* key : {"recompute", "plan"}) base.set(key, std::nullopt);
}

Config load_file(const std::filesystem::path& path) {
  Config file = path.empty() ? Config() : Config::load(path);
  if (!file.is_map()) refuse_at(file, "expected keys and values, got a list");
  // A section whose lines have all been commented out.
  for (const std::string section : sections) {
    if (file.contains(section) && file[section].is_null()) file.apply_override('~' + section);
  }
  migrate(file);
  return file;
}

/// A key of the user's own is fine if something reads it, or did before an override took its place.
void check_keys(const Config& config, const Config& base, const Config& file) {
  std::set<std::string> read;
  for (const Config* layer : {&config, &file}) {
    for (const std::string& path : layer->interpolated_paths()) read.insert(path.substr(0, path.find('.')));
  }
  const std::vector<std::string> known = known_keys();
  for (const std::string& key : config.keys()) {
    if (!base.contains(key) && !read.contains(key))
      throw config::ConfigError(concat(config.where(key), ": unknown key",
                                       config::suggest_path(*config::parse_yaml(base.to_yaml(), ""), key),
                                       ", and no ${...} reads it; the known ones are ",
                                       listing(known, known.size())));
  }
  if (const int version = config.get<int>("format_version"); version != 1 && version != config_version)
    refuse_at(config["format_version"], "this halftape reads versions 1 and ", config_version);
}

/// A preset only gives defaults, so it could not change a shape that `earlier` has spelt out.
void check_same_preset(const Config& config, const Config& earlier, const std::filesystem::path& source) {
  const auto preset = lower_case(config.get<std::string>("preset"));
  check(!earlier.contains("model.width") || lower_case(earlier.get("preset", preset)) == preset, source,
        " describes another model, so it cannot carry on as the preset '", preset, "'");
}

}  // namespace

std::int64_t default_val_rows(const Config& config) {
  return default_val_batches *
         (config["pretrained"].is_null() ? preset_at(config["preset"]) : gpt_preset("gpt2")).batch;
}

Config resolve_job_config(const Config& config, const JobSettings& settings) {
  const Config whole = pinned(config, settings).resolved();
  Config resolved;
  for (const std::string& key : known_keys()) resolved.set(key, whole[key]);
  if (settings.budget_was_raised) resolved.set("format_version", 1);  // So that it is raised again.
  return resolved;
}

Config compose_job_config(const JobOptions& options) {
  const bool resumes = !options.resume.empty();
  const io::FolderReading reading(options.resume);
  Config base = resumes ? saved_config(options.resume) : defaults_for({}, options);
  Config file = load_file(options.config_file);

  // What lies underneath depends on the preset and targets that the top chooses, so the top is laid twice.
  Config chosen = base;
  chosen.merge(file);
  for (const std::string& assignment : options.overrides) {
    if (!assignment.starts_with('~'))
      chosen.apply_override(
          "++" + assignment.substr(std::min(assignment.find_first_not_of('+'), assignment.size())));
  }
  chosen.merge(options.settings);
  // A resumed run needs its source again only if that has the frozen weights.
  const bool needs_source = !resumes || is_adapter_folder(options.resume);
  const Config found = needs_source ? found_source(chosen, options) : Config();
  chosen.merge(found);
  if (resumes) {
    drop_replaced_choices(base, chosen);
  } else {
    base = defaults_for(chosen, options);
    if (is_built_from_folder(base)) chosen.set("model._target_", folder_model_target);
  }
  for (const std::string section : sections) {
    const auto target = chosen.get<std::string>(section + "._target_", "");
    retarget(base, section, target);
    retarget(file, section, target);
    add_target_defaults(base, section, target);
  }

  Config config = base;
  config.merge(file);
  for (const std::string& assignment : options.overrides) config.apply_override(assignment);
  config.merge(options.settings);
  config.merge(found);
  config.resolved();
  check_keys(config, base, file);
  choose_duration(config, file, options);
  if (options.settings.contains("preset")) check_same_preset(config, file, options.config_file);
  if (resumes) check_same_preset(config, base, options.resume);
  const auto pretrained = config.get<std::filesystem::path>("pretrained", {});
  if (!needs_source && !pretrained.empty() &&
      pretrained != base.get<std::filesystem::path>("pretrained", {}) &&
      absolute(pretrained) != base.get<std::filesystem::path>("pretrained", {}))
    write_log(LogLevel::warning, concat("the weights come from ", options.resume, ", not from ", pretrained));

  // A new model gets the positions that its rows need.
  if (!resumes && config["pretrained"].is_null() && config.contains("model.max_length") &&
      !config["seq"].is_null() &&
      config.get<std::int64_t>("seq") > config.get<std::int64_t>("model.max_length")) {
    config.set("model.max_length", config["seq"]);
  }
  return config;
}

std::string model_name(const Config& job_config) {
  return job_config.get("pretrained", job_config.get<std::string>("preset"));
}

}  // namespace halftape::train
