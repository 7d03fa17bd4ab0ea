#include "job/parts.h"

#include <halftape/config/instantiate.h>
#include <halftape/dry_run.h>

#include "array/storage.h"
#include "config/refuse.h"
#include "dist/shards.h"
#include "models/hugging_face.h"
#include "models/lora.h"
#include "models/peft.h"

namespace halftape::train {
namespace {

std::shared_ptr<LanguageModel> model_for(const config::Config& config, const JobSettings& settings) {
  ModelOptions options{settings.adapts() ? stored_dtype(settings.model_folder) : settings.weights,
                       settings.batches.device, settings.from_scratch, settings.quantize, !settings.adapts()};
  using Model = std::shared_ptr<LanguageModel>;
  if (is_built_from_folder(config))
    return config::instantiate<Model>(config["model"],
                                      {{"folder", settings.model_folder.string()}, {"options", options}});
  // A GPT that is trained whole draws its weights even if it then loads others, since its seed's dropout
  // masks come after those draws.
  options.random_weights = !settings.adapts();
  return build_in_place([&] { return config::instantiate<Model>(config["model"]); }, options);
}

void convert_adapters(const nn::Module& model, DType dtype) {
  for (const LoraSite& site : lora_sites(model)) {
    if (const auto lora = site.lora()) lora->to(dtype);
  }
}

}  // namespace

ModelLimits limits_of_model(const config::Config& config, const JobSettings& settings) {
  const DryRun shapes_only;
  set_memory_limit(settings.batches.device, std::nullopt);
  const std::shared_ptr<LanguageModel> model = model_for(config, settings);
  return {model->vocab(), model->max_length()};
}

void check_row_length(const config::Config& config, const JobSettings& settings, std::int64_t max_length) {
  if (settings.batches.length > max_length)
    refuse_at(config["seq"], "the model has only ", max_length, " positions, not ", settings.batches.length);
}

JobParts::JobParts(const config::Config& config, const JobSettings& settings, const Homes& homes) {
  const auto schedule = config::instantiate<std::optional<optim::Schedule>>(config["schedule"]);
  const auto scaler = config::instantiate<LossScaler>(config["scaler"]);

  manual_seed(settings.batches.seed);
  // A trainer's loss is already divided by the count of every rank's targets, so the shares are summed.
  const auto sharding = settings.shard ? dist::sharding_over(settings.group, 1) : nullptr;
  {
    // Weights that are to wait elsewhere never gather on the device. `apply_homes` fetches those that stay.
    const Home birthplace = sharding            ? Home::shard
                            : homes.frozen > 0  ? homes.frozen_home
                            : homes.weights > 0 ? Home::host
                                                : Home::device;
    const BornAway elsewhere(birthplace, MemoryCategory::weights, settings.batches.device, sharding.get());
    model = model_for(config, settings);
  }
  check_row_length(config, settings, model->max_length());
  model->set_compute_options(settings.compute);
  if (settings.lora) add_lora(*model, *settings.lora);
  if (!settings.lora && settings.adapts()) add_adapter_layers(*model, settings.adapter_folder);
  if (settings.adapts() && settings.weights != DType::f32) convert_adapters(*model, settings.weights);
  if (sharding)
    dist::shard(model->parameters(), sharding);
  else if (homes.any())
    apply_homes(*model, homes);
  apply_gradient_checkpointing(*model, settings.recompute.value_or(0));

  Tensors trained = model->parameters();
  if (settings.adapts())
    std::erase_if(trained, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  config::Overrides arguments{{"params", decay_groups(trained)}};
  if (schedule && !config.contains("optimizer.schedule")) arguments.emplace("schedule", *schedule);
  // Hydra's users write optimisers as partials. Here the parameters are at hand, so that changes nothing.
  arguments.emplace("_partial_", false);
  optimizer = config::instantiate<std::shared_ptr<optim::Optimizer>>(config["optimizer"], arguments);

  trainer = std::make_unique<Trainer>(
      [trained_model = model](const Batch& batch) { return trained_model->loss(batch, Reduction::sum); },
      *optimizer,
      TrainerOptions{.precision = settings.precision,
                     .scaler = scaler.options(),
                     .cuda_graph = settings.cuda_graph,
                     .group = settings.group,
                     .update_in_backward = settings.update_in_backward,
                     .shard = settings.shard});
}

}  // namespace halftape::train
