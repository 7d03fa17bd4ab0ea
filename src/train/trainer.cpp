#include <halftape/autocast.h>
#include <halftape/factories.h>
#include <halftape/train/trainer.h>

#include <limits>

#include "core/check.h"
#include "memory/scope.h"

namespace halftape::train {
namespace {

LossScalerOptions scaler_for(DType precision, const LossScalerOptions& options) {
  check(precision == DType::f32 || is_half(precision), "Trainer: expected f32, bf16 or f16, got ", precision);
  if (precision == DType::f16 && options.enabled) return options;
  // A scale fixed at 1 changes no number, but still keeps NaN out of the weights.
  return {.init_scale = 1, .growth_interval = std::numeric_limits<std::int64_t>::max(), .min_scale = 1};
}

}  // namespace

Trainer::Trainer(SummedLoss loss, optim::Optimizer& optimizer, const TrainerOptions& options)
    : loss_(std::move(loss)),
      optimizer_(&optimizer),
      options_(options),
      precision_(options.precision.value_or(default_dtype(true, optimizer.parameters().front().device()))),
      scaler_(scaler_for(precision_, options.scaler)) {}

Tensor Trainer::accumulate_gradients(const std::vector<Batch>& micro_batches) {
  // One divisor for them all: a mean of means would overweight the micro-batches with few targets.
  Tensor count;
  for (const Batch& batch : micro_batches) {
    const Tensor counted = count_targets(batch.targets, options_.ignore_index);
    count = count.defined() ? count + counted : counted;
  }
  count = maximum(count, 1);

  Tensor total;
  for (const Batch& batch : micro_batches) {
    Tensor loss;
    {
      const MemoryScope scope("forward");
      const Autocast autocast({.dtype = precision_, .enabled = is_half(precision_)});
      loss = reshape(loss_(batch), {}).to(DType::f32) / count;
    }
    const MemoryScope scope("backward");
    scaler_.scale(loss).backward();
    total = total.defined() ? total + loss.detach() : loss.detach();
  }
  return total;
}

StepReport Trainer::update(const Tensor& loss) {
  const MemoryScope scope("optimizer");
  // Allocated first, so that a step that runs out of memory is a step that changed nothing.
  const Tensor numbers = empty({3}, {.device = loss.device()});
  const auto [skipped, grad_norm] = scaler_.step(*optimizer_);
  scaler_.update();

  slice(numbers, 0, 0, 1).copy_(loss);
  slice(numbers, 0, 1, 2).copy_(grad_norm);
  slice(numbers, 0, 2, 3).copy_(skipped);
  const std::vector<float> values = numbers.to_vector<float>();
  return {values[0], values[1], values[2] != 0};
}

StepReport Trainer::step(const std::vector<Batch>& micro_batches) {
  check(!micro_batches.empty(), "Trainer::step: expected at least one micro-batch");
  StepReport report;
  try {
    report = update(accumulate_gradients(micro_batches));
  } catch (...) {
    optimizer_->zero_grad();  // Or they would leak into the next step.
    throw;
  }
  optimizer_->zero_grad();
  check_progress(report);
  return report;
}

void Trainer::check_progress(const StepReport& report) {
  skipped_steps_ += report.skipped ? 1 : 0;
  skipped_in_a_row_ = report.skipped ? skipped_in_a_row_ + 1 : 0;
  check(!report.skipped || skipped_in_a_row_ < options_.max_skipped_in_a_row,
        "training diverged: the gradients were infinite or NaN in ", skipped_in_a_row_,
        " steps in a row; try a lower learning rate", precision_ == DType::f16 ? ", or bf16" : "");
}

std::vector<optim::ParamGroup> decay_groups(const Tensors& parameters) {
  std::vector<optim::ParamGroup> groups(2);
  groups[1].weight_decay = 0;
  for (const Tensor& parameter : parameters) groups[parameter.dim() >= 2 ? 0 : 1].params.push_back(parameter);
  return groups;
}

}  // namespace halftape::train
