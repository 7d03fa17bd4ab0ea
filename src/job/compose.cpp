#include <halftape/train/job.h>
#include <halftape/train/training_state.h>

#include <array>

#include "config/refuse.h"
#include "core/text.h"
#include "job/settings.h"

namespace halftape::train {
namespace {

using config::Config;

constexpr int config_version = 1;
constexpr double fine_tuning_lr = 1e-4;

constexpr std::string_view defaults_yaml = R"(
format_version: 1
preset: tiny
pretrained: null
model: {_target_: halftape.train.Gpt}
optimizer: {_target_: halftape.optim.AdamW, lr: null, weight_decay: 0.1, max_grad_norm: 1, beta1: 0.9, beta2: 0.95, eps: 1e-8}
schedule: {_target_: halftape.optim.warmup_cosine, warmup_steps: null, total_steps: '${steps}', min_factor: 0.1}
scaler: {_target_: halftape.LossScaler, init_scale: 65536, growth_interval: 2000}
data: null
val_data: null
batch: null
seq: ${model.max_length}
accumulate: 1
shuffle: true
steps: 300
seed: 1337
device: auto
precision: null
recompute: none
val_every: 100
val_batches: 20
out: null
save_every: 0
sample: 200
)";

constexpr std::array sections{"model", "optimizer", "schedule", "scaler"};

GptPreset preset_at(const Config& part) try {
  return gpt_preset(lower_case(part.as<std::string>()));
} catch (const Error&) {
  refuse_at(part, "expected tiny, small or gpt2; a folder goes under the key pretrained");
}

/// With the model, batch and learning rate that `choices` name.
Config defaults_for(const Config& choices) {
  GptPreset preset = preset_at(choices.get<Config>("preset", "tiny"));
  if (const auto folder = choices.get<std::string>("pretrained", ""); !folder.empty())
    preset = {read_gpt2_config(folder), gpt_preset("gpt2").batch, fine_tuning_lr};
  const GptConfig& model = preset.config;
  Config config = Config::parse(defaults_yaml);
  config.set("model.layers", model.layers);
  config.set("model.width", model.width);
  config.set("model.heads", model.heads);
  config.set("model.max_length", model.max_length);
  config.set("model.vocab", model.vocab);
  config.set("model.dropout", model.dropout);
  config.set("model.inner_width", model.inner_width ? Config(*model.inner_width) : Config(std::nullopt));
  config.set("model.layer_norm_eps", model.layer_norm_eps);
  config.set("model.activation", std::string(to_string(model.activation)));
  config.set("optimizer.lr", preset.lr);
  config.set("batch", preset.batch);
  return config;
}

/// On top of today's defaults, so that a key which did not exist then has a value.
Config saved_config(const std::filesystem::path& folder) {
  const io::Metadata metadata = training_state_metadata(folder);
  check(metadata.contains(saved_config_key), "the training state in ", folder, " holds no job's config");
  Config config = Config::parse(defaults_yaml);
  for (const char* section : sections) config.set(section, std::nullopt);
  config.merge(Config::parse(metadata.at(saved_config_key), concat("the config saved in ", folder)));
  config.set("out", folder.string());
  return config;
}

/// Another target takes none of the old one's arguments, but for those that every optimiser has.
void drop_stale_arguments(Config& base, const Config& chosen) {
  for (const std::string section : sections) {
    const std::string target = section + "._target_";
    if (chosen.get<std::string>(target, "") == base.get<std::string>(target, "")) continue;
    for (const std::string& key : base[section].keys()) {
      if (key != "_target_" && key != "lr" && key != "weight_decay" && key != "max_grad_norm")
        base.apply_override(concat('~', section, '.', key));
    }
  }
}

/// A key of the user's own is fine if something reads it, or did before an override took its place.
void check_keys(const Config& config, const Config& base, const Config& file) {
  const std::vector<std::string> known = Config::parse(defaults_yaml).keys();
  for (const std::string& key : config.keys()) {
    if (!base.contains(key) && !config.interpolates(key) && !file.interpolates(key))
      refuse_at(config[key], "unknown key, and no ${...} reads it; the known ones are ",
                listing(known, known.size()));
  }
  if (config.get<int>("format_version") != config_version)
    refuse_at(config["format_version"], "this halftape reads version ", config_version);
}

}  // namespace

Config resolve_job_config(const Config& config) {
  const Config whole = config.resolved();
  Config resolved;
  for (const std::string& key : Config::parse(defaults_yaml).keys()) resolved.set(key, whole[key]);
  return resolved;
}

Config compose_job_config(const JobOptions& options) {
  const Config file = options.config_file.empty() ? Config() : Config::load(options.config_file);
  if (!file.is_map()) refuse_at(file, "expected keys and values, got a list");
  const auto on_top_of = [&](Config config) {
    config.merge(file);
    for (const std::string& assignment : options.overrides) config.apply_override(assignment);
    config.merge(options.settings);
    return config;
  };

  // What lies underneath depends on what goes on top, so the top is laid twice.
  const bool resumes = !options.resume.empty();
  Config base = resumes ? saved_config(options.resume) : defaults_for({});
  const Config chosen = on_top_of(base);
  if (!resumes) base = defaults_for(chosen);
  drop_stale_arguments(base, chosen);
  Config config = on_top_of(base);
  check_keys(config, base, file);
  config.resolved();

  if (resumes && lower_case(config.get<std::string>("preset")) != lower_case(base.get<std::string>("preset")))
    fail("the run in ", options.resume, " cannot carry on as the preset '", config.get<std::string>("preset"),
         "'");
  // A new model gets the positions that its rows need.
  if (!resumes && config["pretrained"].is_null() && config.contains("model.max_length") &&
      config.get<std::int64_t>("seq") > config.get<std::int64_t>("model.max_length")) {
    config.set("model.max_length", config["seq"]);
  }
  return config;
}

}  // namespace halftape::train
