#include <halftape/train/gpt.h>
#include <halftape/train/trainer.h>

#include "timing.h"

namespace halftape::bench {
namespace {

void step(benchmark::State& state, std::string_view preset_name, DType precision, double recompute) {
  const Device device = default_device();
  const train::GptPreset preset = train::gpt_preset(preset_name);
  train::Gpt model(preset.config);
  apply_gradient_checkpointing(model.to(device), recompute);
  optim::AdamW optimizer(train::decay_groups(model.parameters()), {.lr = 1e-4, .max_grad_norm = 1});
  train::Trainer trainer(
      [&](const train::Batch& next) { return model.loss(next.inputs, next.targets, Reduction::sum); },
      optimizer, {.precision = precision, .cuda_graph = true});
  const auto tokens = [&] {
    return (rand({preset.batch, preset.config.max_length}) * preset.config.vocab).to(DType::i64).to(device);
  };
  const train::Batch batch{tokens(), tokens()};

  reset_peak_memory(device);
  time_on(device, state, [&] { trainer.step({batch}); });
  state.counters["tokens/s"] = {static_cast<double>(batch.inputs.numel()),
                                benchmark::Counter::kIsIterationInvariantRate};
  state.counters["peak_MiB"] = static_cast<double>(memory_stats(device).peak_bytes) / MiB;
}

BENCHMARK_CAPTURE(step, tiny_fp32, "tiny", DType::f32, 0)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(step, tiny_bf16, "tiny", DType::bf16, 0)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(step, small_fp32, "small", DType::f32, 0)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(step, small_bf16, "small", DType::bf16, 0)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(step, small_fp16, "small", DType::f16, 0)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(step, small_bf16_recomputed, "small", DType::bf16, 1)->Apply(in_milliseconds);

}  // namespace
}  // namespace halftape::bench
