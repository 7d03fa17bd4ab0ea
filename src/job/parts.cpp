#include "job/parts.h"

#include <halftape/config/instantiate.h>

#include "config/refuse.h"

namespace halftape::train {

JobParts::JobParts(const config::Config& config, const JobSettings& settings) {
  const auto schedule = config::instantiate<std::optional<optim::Schedule>>(config["schedule"]);
  const auto scaler = config::instantiate<LossScaler>(config["scaler"]);

  manual_seed(settings.batches.seed);
  model = config::instantiate<std::shared_ptr<Gpt>>(config["model"]);
  if (settings.batches.length > model->config().max_length)
    refuse_at(config["seq"], "the model has only ", model->config().max_length, " positions, not ",
              settings.batches.length);
  model->to(settings.batches.device);
  apply_gradient_checkpointing(*model, settings.recompute.value_or(0));

  config::Overrides arguments{{"params", decay_groups(model->parameters())}};
  if (schedule && !config.contains("optimizer.schedule")) arguments.emplace("schedule", *schedule);
  // Hydra's users write optimisers as partials. Here the parameters are at hand, so that changes nothing.
  arguments.emplace("_partial_", false);
  optimizer = config::instantiate<std::shared_ptr<optim::Optimizer>>(config["optimizer"], arguments);

  trainer = std::make_unique<Trainer>(
      [gpt = model](const Batch& batch) { return gpt->loss(batch.inputs, batch.targets, Reduction::sum); },
      *optimizer,
      TrainerOptions{.precision = settings.precision,
                     .scaler = scaler.options(),
                     .cuda_graph = settings.cuda_graph,
                     .group = settings.group});
}

}  // namespace halftape::train
