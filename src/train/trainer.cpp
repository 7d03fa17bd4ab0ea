#include <halftape/autocast.h>
#include <halftape/dry_run.h>
#include <halftape/factories.h>
#include <halftape/timer.h>
#include <halftape/tracking.h>
#include <halftape/train/trainer.h>

#include <algorithm>
#include <chrono>
#include <limits>

#include "autograd/node.h"
#include "backend/alike.h"
#include "core/check.h"
#include "core/lasting.h"
#include "dist/roll_call.h"
#include "memory/scope.h"
#include "nn/state_dict.h"
#include "optim/load.h"

namespace halftape::train {
namespace {

/// Names a part of the step for timers and for `OutOfMemory`.
struct Phase {
  explicit Phase(const char* name) : timer(name), scope(name) {}

  Timer timer;
  MemoryScope scope;
};

bool scales_loss(DType precision, const LossScalerOptions& options) {
  return precision == DType::f16 && options.enabled;
}

LossScalerOptions scaler_for(DType precision, const LossScalerOptions& options) {
  check(precision == DType::f32 || is_half(precision), "Trainer: expected f32, bf16 or f16, got ", precision);
  if (scales_loss(precision, options)) return options;
  // A scale fixed at 1 changes no number, but still keeps NaN out of the weights.
  return {.init_scale = 1, .growth_interval = std::numeric_limits<std::int64_t>::max(), .min_scale = 1};
}

/// A step leaves these in one tensor, so that reading them waits once.
enum Figure { loss_figure, grad_norm_figure, skipped_figure, step_figure, scale_figure, figure_count };

Tensors tensors_in(const std::vector<Batch>& batches) {
  Tensors tensors;
  for (const Batch& batch : batches)
    tensors.insert(tensors.end(), {batch.inputs, batch.targets, batch.positions});
  return tensors;
}

bool are_alike(const Tensor& a, const Tensor& b) {
  return a.defined() == b.defined() && (!a.defined() || (a.shape() == b.shape() && a.dtype() == b.dtype()));
}

/// This rank's seed less rank 0's.
std::uint64_t offset_from_first_seed(dist::Group& group, Device device) {
  if (is_dry_run() || group.place().size == 1) return 0;
  const std::uint64_t seed = random_state().seed;
  const Tensor first = from_vector(std::vector{static_cast<std::int64_t>(seed)}, {}, {.device = device});
  broadcast(group, {first}, "the Trainer's seed");
  return seed - first.item<std::int64_t>();
}

/// Adds to this thread's seed while it lives. The position moves on as usual.
class ShiftedSeed {
 public:
  explicit ShiftedSeed(std::uint64_t shift) : shift_(shift) { add(shift); }
  ~ShiftedSeed() { add(-shift_); }
  ShiftedSeed(const ShiftedSeed&) = delete;
  ShiftedSeed& operator=(const ShiftedSeed&) = delete;

 private:
  static void add(std::uint64_t shift) {
    if (shift != 0) set_random_state({random_state().seed + shift, random_state().position});
  }

  std::uint64_t shift_;
};

StoredStateDict without_optimizer(StoredStateDict state) {
  std::erase_if(state, [](const auto& entry) { return entry.first.starts_with("optimizer."); });
  return state;
}

std::int64_t number_at(const StoredStateDict& stored, const char* key) {
  return stored.at(key).read().item<std::int64_t>();
}

}  // namespace

/// A step as a graph, with the tensors that it always reads and writes.
struct Trainer::Graphed {
  explicit Graphed(Device device)
      : figures(empty({figure_count}, {.device = device})),
        graph([this] { trainer->queue_step(*inputs, figures); }, device) {
    note_created(inputs.get());
  }

  bool can_take(const std::vector<Batch>& batches) const {
    return std::ranges::all_of(tensors_in(batches), [&](const Tensor& tensor) {
      return !tensor.defined() || (tensor.device() == figures.device() && !tensor.requires_grad());
    });
  }

  void run(Trainer& caller, const std::vector<Batch>& batches) {
    const Tensors given = tensors_in(batches);
    if (!std::ranges::equal(given, tensors_in(*inputs), are_alike)) make_room_for(batches);
    const Tensors held = tensors_in(*inputs);
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (given[i].defined()) held[i].copy_(given[i]);
    }
    trainer = &caller;
    graph();
  }

  void make_room_for(const std::vector<Batch>& batches) {
    note_change(inputs);
    if (!is_dry_run()) graph.reset();
    inputs->clear();
    const auto like = [](const Tensor& x) {
      return x.defined() ? empty(x.shape(), {x.dtype(), x.device()}) : x;
    };
    for (const Batch& batch : batches)
      inputs->push_back({like(batch.inputs), like(batch.targets), like(batch.positions)});
  }

  Tensor figures;
  std::shared_ptr<std::vector<Batch>> inputs = std::make_shared<std::vector<Batch>>();
  StepGraph graph;
  Trainer* trainer = nullptr;
};

Trainer::Trainer(SummedLoss loss, optim::Optimizer& optimizer, const TrainerOptions& options)
    : loss_(std::move(loss)),
      optimizer_(&optimizer),
      options_(options),
      precision_(options.precision.value_or(default_dtype(true, optimizer.parameters().front().device()))),
      scaler_(scaler_for(precision_, options.scaler)) {
  const Device device = optimizer.state()->device();
  if (options.update_in_backward) {
    check(!options.group,
          "Trainer: an update in backward would come before the ranks combine their gradients");
    check(precision_ != DType::f16,
          "Trainer: an update in backward cannot skip a whole step, as FP16's loss scale needs; use bf16");
  }
  if (options.group) {
    parallel_ = std::make_shared<dist::DataParallel>(
        options.group, optimizer.parameters(),
        dist::DataParallelOptions{.average = false, .shard = options.shard});
    if (options.shard) optimizer.state()->prepare();  // Its state follows the parameters into shards.
    seed_offset_ = offset_from_first_seed(*options.group, device);
  } else if (options.cuda_graph && device.is_cuda()) {
    graphed_ = std::make_shared<Graphed>(device);
  }
}

StepGraphStats Trainer::graph_stats() const { return graphed_ ? graphed_->graph.stats() : StepGraphStats(); }

/// One divisor for them all: a mean of means would overweight the micro-batches with few targets.
Tensor Trainer::count_of(const std::vector<Batch>& micro_batches) const {
  Tensor count;
  for (const Batch& batch : micro_batches) {
    const Tensor counted = count_targets(batch.targets, options_.ignore_index);
    count = count.defined() ? count + counted : counted;
  }
  return maximum(parallel_ ? all_sum(*options_.group, count, "a Trainer's targets") : count, 1);
}

Tensor Trainer::forward(const Batch& batch, const Tensor& count) const {
  const Phase phase("forward");
  const Autocast autocast({.dtype = precision_, .enabled = is_half(precision_)});
  return reshape(loss_(batch), {}).to(DType::f32) / count;
}

Tensor Trainer::accumulate_gradients(const std::vector<Batch>& micro_batches) {
  const Tensor count = count_of(micro_batches);
  Tensor total;
  for_each_alike(std::ssize(micro_batches), [&](std::int64_t index) {
    const Batch& batch = micro_batches[index];
    const Tensor loss = forward(batch, count);
    const Phase phase("backward");
    if (parallel_ && &batch == &micro_batches.back())
      parallel_->backward(scaler_.scale(loss));
    else
      scaler_.scale(loss).backward();
    total = total.defined() ? total + loss.detach() : loss.detach();
  });
  return parallel_ ? all_sum(*options_.group, total, "a Trainer's loss") : total;
}

void Trainer::update(const Tensor& loss, const Tensor& figures) {
  const Phase phase(options_.update_in_backward ? "backward" : "optimizer");
  const auto note = [&](Figure figure, const Tensor& value) {
    slice(figures, 0, figure, figure + 1).copy_(value);
  };
  note(step_figure, make_tensor(optimizer_->state()->steps));
  note(scale_figure, scaler_.scale(ones({}, {.device = loss.device()})));
  const auto [skipped, grad_norm] =
      options_.update_in_backward ? optimizer_->step_in_backward(loss) : scaler_.step(*optimizer_);
  if (!options_.update_in_backward) scaler_.update();
  note(loss_figure, loss.detach());
  note(grad_norm_figure, grad_norm);
  note(skipped_figure, skipped);
}

void Trainer::queue_step(const std::vector<Batch>& micro_batches, const Tensor& figures) {
  // Ranks that were seeded alike would drop the same elements of their different rows.
  const ShiftedSeed own_masks(
      parallel_ && seed_offset_ == 0 ? 0x9E3779B97F4A7C15 * options_.group->place().rank : 0);
  try {
    if (parallel_) {
      note_change(parallel_);
      parallel_->add(optimizer_->parameters());
    }
    update(options_.update_in_backward ? forward(micro_batches[0], count_of(micro_batches))
                                       : accumulate_gradients(micro_batches),
           figures);
  } catch (...) {
    optimizer_->zero_grad();  // Or they would leak into the next step.
    if (parallel_) dist::report_failure(*options_.group, figures.device());
    throw;
  }
  optimizer_->zero_grad();
}

StepReport Trainer::read_report(const Tensor& figures) const {
  const std::vector<float> values = figures.to_vector<float>();
  const optim::OptimizerState& state = *optimizer_->state();
  const double factor =
      schedule_factor(state.options.schedule, static_cast<std::int64_t>(values[step_figure]));
  return {values[loss_figure], values[grad_norm_figure], values[skipped_figure] != 0,
          state.groups[0].lr * factor, values[scale_figure]};
}

StepReport Trainer::step(const std::vector<Batch>& micro_batches) {
  check(!micro_batches.empty(), "Trainer::step: expected at least one micro-batch");
  check(!options_.update_in_backward || micro_batches.size() == 1,
        "Trainer::step: an update in backward cannot accumulate, so expected one micro-batch, got ",
        micro_batches.size());
  const Timer timer("step");
  const auto start = std::chrono::steady_clock::now();
  const bool as_graph = graphed_ && graphed_->can_take(micro_batches);
  // Allocated first, so that a step that runs out of memory is a step that changed nothing.
  const Tensor figures =
      as_graph ? graphed_->figures : empty({figure_count}, {.device = optimizer_->state()->device()});
  if (as_graph)
    graphed_->run(*this, micro_batches);
  else
    queue_step(micro_batches, figures);
  if (is_dry_run()) return {};
  StepReport report = read_report(figures);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  for (const Batch& batch : micro_batches)
    report.tokens_per_s +=
        static_cast<double>(batch.inputs.defined() ? batch.inputs.numel() : 0) / took.count();
  if (parallel_) report.tokens_per_s *= options_.group->place().size;
  ++steps_;
  batches_ += std::ssize(micro_batches);
  if (tracking::run_exists()) track(report);
  check_progress(report);
  return report;
}

void Trainer::track(const StepReport& report) const {
  const MemoryStats memory = memory_stats(optimizer_->state()->device());
  tracking::log(steps_, {{"loss", report.loss},
                         {"lr", report.lr},
                         {"loss_scale", report.loss_scale},
                         {"grad_norm", report.grad_norm},
                         {"skipped", report.skipped},
                         {"tokens_per_s", report.tokens_per_s},
                         {"peak_bytes", memory.peak_bytes},
                         {"reserved_bytes", memory.reserved_bytes}});
}

double Trainer::evaluate(const std::vector<Batch>& batches) const {
  const Phase phase("evaluate");
  const NoGrad guard;
  // With no tape the cast cache would be the largest thing in memory.
  const Autocast autocast({.dtype = precision_, .enabled = is_half(precision_), .cache = false});
  double total = 0;
  std::int64_t count = 0;
  for (const Batch& batch : batches) {
    total += loss_(batch).item<double>();
    count += count_targets(batch.targets, options_.ignore_index).item<std::int64_t>();
  }
  return total / static_cast<double>(std::max<std::int64_t>(count, 1));
}

StateDict Trainer::state_without_optimizer() const {
  const auto number = [](std::int64_t value) { return from_vector(std::vector{value}, {}); };
  StateDict state{{"steps", number(steps_)},
                  {"batches", number(batches_)},
                  {"skipped_steps", number(skipped_steps_)},
                  {"skipped_in_a_row", number(skipped_in_a_row_)},
                  {"scales_loss", number(scales_loss(precision_, options_.scaler) ? 1 : 0)},
                  {"random.seed", number(static_cast<std::int64_t>(random_state().seed - seed_offset_))},
                  {"random.position", number(static_cast<std::int64_t>(random_state().position))}};
  insert_under(state, "scaler", scaler_.state_dict());
  return state;
}

StateDict Trainer::state_dict() const {
  StateDict state = state_without_optimizer();
  insert_under(state, "optimizer", optimizer_->state_dict());
  return state;
}

void Trainer::check_state_dict(const StoredStateDict& stored) const {
  const StoredStateDict own_part = without_optimizer(stored);
  const CheckedLoad counts(state_without_optimizer(), own_part);
  const optim::OptimizerLoad moments(*optimizer_, filter_state_dict(stored, "optimizer"));
  for (const char* key : {"steps", "batches", "skipped_steps", "skipped_in_a_row"})
    check(number_at(stored, key) >= 0, "load_state_dict: '", key, "' is negative");
  if (const auto scaler = scaler_state_in(stored)) LossScaler({.init_scale = 1}).load_state_dict(*scaler);
}

std::optional<StateDict> Trainer::scaler_state_in(const StoredStateDict& stored) const {
  if (number_at(stored, "scales_loss") == 0 || !scales_loss(precision_, options_.scaler)) return std::nullopt;
  StateDict scaler = scaler_.state_dict();
  for (const char* key : {"scale", "growth_tracker"}) scaler[key] = stored.at(concat("scaler.", key)).read();
  return scaler;
}

void Trainer::load_state_dict(const StoredStateDict& stored) {
  check_state_dict(stored);
  optimizer_->load_state_dict(filter_state_dict(stored, "optimizer"));
  if (const auto scaler = scaler_state_in(stored)) scaler_.load_state_dict(*scaler);
  steps_ = number_at(stored, "steps");
  batches_ = number_at(stored, "batches");
  skipped_steps_ = number_at(stored, "skipped_steps");
  // Overflows under another way of scaling say nothing of this one.
  const bool scaled_alike =
      (number_at(stored, "scales_loss") != 0) == scales_loss(precision_, options_.scaler);
  skipped_in_a_row_ = scaled_alike ? number_at(stored, "skipped_in_a_row") : 0;
  set_random_state({static_cast<std::uint64_t>(number_at(stored, "random.seed")) + seed_offset_,
                    static_cast<std::uint64_t>(number_at(stored, "random.position"))});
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
