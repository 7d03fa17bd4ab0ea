#include <fmt/core.h>
#include <halftape/halftape.h>
#include <halftape/train/gpt.h>
#include <halftape/train/trainer.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "cli/default_text.h"
#include "cli/progress_bar.h"
#include "cli/summary.h"
#include "cli/train_flags.h"

namespace halftape::cli {
namespace {

/// The pool and cuBLASLt's choices settle in the first two steps.
constexpr std::int64_t warmup_steps = 2;
constexpr std::int64_t prompt_length = 16;

train::GptPreset resolve_preset(const TrainFlags& flags) {
  train::GptPreset preset = train::gpt_preset(flags.model);
  train::GptConfig& config = preset.config;
  config.layers = flags.layers.value_or(config.layers);
  config.width = flags.width.value_or(config.width);
  config.heads = flags.heads.value_or(config.heads);
  config.vocab = flags.vocab.value_or(config.vocab);
  // Shorter rows leave the preset's model as it is.
  config.max_length = std::max(config.max_length, flags.seq.value_or(0));
  config.dropout = flags.dropout;
  preset.batch = flags.batch.value_or(preset.batch);
  preset.lr = flags.lr.value_or(preset.lr);
  return preset;
}

train::TokenDataset load_data(const TrainFlags& flags) {
  if (!flags.data) return train::TokenDataset::from_text(std::string(default_text()), "the built-in text");
  if (flags.data->ends_with(".bin")) {
    throw Error(
        fmt::format("\"{}\" is named as a token file, but this version reads only text", *flags.data));
  }
  return train::TokenDataset::from_text_file(*flags.data);
}

optim::AdamWOptions optimizer_options(const TrainFlags& flags, double lr) {
  optim::AdamWOptions options{
      .lr = lr, .beta2 = 0.95, .weight_decay = flags.weight_decay, .max_grad_norm = flags.clip};
  if (flags.schedule == "cosine") options.schedule = optim::warmup_cosine(flags.steps / 10, flags.steps, 0.1);
  return options;
}

double median_after_warmup(std::vector<double> times) {
  times.erase(times.begin(), times.begin() + std::min<std::int64_t>(warmup_steps, std::ssize(times) - 1));
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

std::string heading(const TrainFlags& flags, const TrainSummary& summary, const train::TokenDataset& data) {
  const DeviceProperties properties = device_properties(summary.device);
  std::string hardware =
      summary.device.is_cuda() ? properties.name : fmt::format("{} threads", properties.processors);
  if (summary.device.is_cpu() && cuda_device_count() == 0)
    hardware += "; no CUDA: " + cuda_unavailable_reason();
  return fmt::format("Training {} ({} parameters) in {} on {} ({})\nData: {}, {} bytes\n", flags.model,
                     summary.parameters, summary.precision, to_string(summary.device), hardware, data.name(),
                     data.size());
}

void take_steps(const TrainFlags& flags, train::Trainer& trainer, const train::TokenDataset& data,
                const train::BatchOptions& batches, TrainSummary& summary) {
  const auto tokens = static_cast<double>(batches.batch * batches.length * flags.accumulate);
  std::vector<double> step_ms;
  ProgressBar bar(heading(flags, summary, data), flags.steps);
  for (std::int64_t step = 0; step < flags.steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<train::Batch> micro_batches;
    for (std::int64_t i = 0; i < flags.accumulate; ++i) {
      micro_batches.push_back(data.batch(step * flags.accumulate + i, batches));
    }
    summary.losses.push_back(trainer.step(micro_batches).loss);
    step_ms.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    bar.show(step + 1, fmt::format("loss {:.4f}  {:.0f} tokens/s", summary.losses.back(),
                                   1000 * tokens / step_ms.back()));
  }
  if (!std::isfinite(summary.losses.back()))
    throw Error("training diverged: the last loss is not finite; try a lower learning rate");
  summary.step_ms = median_after_warmup(step_ms);
  summary.tokens_per_s = 1000 * tokens / summary.step_ms;
  summary.skipped_steps = trainer.skipped_steps();
}

/// Continues the opening of the text.
std::string sample_text(train::Gpt& model, const train::TokenDataset& data, std::int64_t count,
                        std::int64_t length, DType precision) {
  if (count == 0) return "";
  std::vector<std::int64_t> tokens;
  for (std::int64_t i = 0; i < std::min(prompt_length, data.size()); ++i) tokens.push_back(data[i]);
  const Autocast autocast({.dtype = precision, .enabled = is_half(precision)});
  const auto drawn = model.generate(tokens, {.count = count, .context = length, .vocab_limit = 256});
  tokens.insert(tokens.end(), drawn.begin(), drawn.end());
  return {tokens.begin(), tokens.end()};
}

}  // namespace

void run_training(const TrainFlags& flags) {
  const Device device = Device::parse(flags.device);
  device_properties(device);  // A missing GPU is refused before any slow work.
  const auto [config, batch, lr] = resolve_preset(flags);
  const train::BatchOptions batches{batch, flags.seq.value_or(config.max_length), !flags.no_shuffle,
                                    static_cast<std::uint64_t>(flags.seed), device};
  const train::TokenDataset data = load_data(flags);
  data.check_fits(batches, config.vocab);

  manual_seed(flags.seed);
  train::Gpt model(config);
  model.to(device);
  apply_gradient_checkpointing(model, flags.recompute);
  optim::AdamW optimizer(train::decay_groups(model.parameters()), optimizer_options(flags, lr));
  train::Trainer trainer(
      [&](const train::Batch& next) { return model.loss(next.inputs, next.targets, Reduction::sum); },
      optimizer, {.precision = flags.precision});

  const DType precision = trainer.precision();
  TrainSummary summary{device, precision == DType::f32 ? "fp32" : precision == DType::f16 ? "fp16" : "bf16"};
  for (const Tensor& parameter : model.parameters()) summary.parameters += parameter.numel();

  reset_peak_memory(device);
  take_steps(flags, trainer, data, batches, summary);
  summary.memory = memory_stats(device);
  summary.sample = sample_text(model, data, flags.sample, batches.length, precision);
  (flags.json ? print_json : print_text)(summary);
}

}  // namespace halftape::cli
