#pragma once

#include <halftape/dist/data_parallel.h>
#include <halftape/loss_scaler.h>
#include <halftape/ops.h>
#include <halftape/optim.h>
#include <halftape/step_graph.h>
#include <halftape/train/dataset.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape::train {

struct TrainerOptions {
  /// `f32`, `bf16`, or `f16` with the loss scaler. By default, `default_dtype` of the parameters' device.
  std::optional<DType> precision = {};
  LossScalerOptions scaler = {};
  /// Targets with this label do not count.
  std::int64_t ignore_index = default_ignore_index;
  /// A step whose gradients are not finite is skipped. After this many in a row, `step` throws.
  int max_skipped_in_a_row = 50;
  /// On a GPU, runs the steps as a `StepGraph`, so the loss function must queue the same work each time.
  bool cuda_graph = false;
  /// Makes each step one update over every rank's micro-batches, from rank 0's weights. It uses no graph.
  /// The ranks draw different dropout masks, and an error in one's step is an error in all.
  std::shared_ptr<dist::Group> group = nullptr;
  /// Steps with `Optimizer::step_in_backward`, so that the gradients are never all held. It excludes
  /// clipping, several micro-batches, a group and FP16. A step that fails half way can never be saved.
  bool update_in_backward = false;
  /// With a group, as `DataParallelOptions::shard`. All ranks must then evaluate together, on batches of one
  /// shape, and a save goes inside `dist::on_first_rank`.
  bool shard = false;
};

struct StepReport {
  float loss = 0;  ///< The mean over every target that counts.
  float grad_norm = 0;
  bool skipped = false;
  /// The first group's rate, and the loss scale, that the step used.
  double lr = 0;
  float loss_scale = 1;
  /// Of the inputs' elements, over the wall time of the step, as if every rank had as many.
  double tokens_per_s = 0;
};

/// The steps of mixed-precision training with gradient accumulation, for any model.
class Trainer {
 public:
  /// Returns the loss summed, not averaged, over a batch's targets.
  using SummedLoss = std::function<Tensor(const Batch&)>;

  /// `optimizer` must outlive the trainer.
  Trainer(SummedLoss loss, optim::Optimizer& optimizer, const TrainerOptions& options = {});

  /// One update, equal to that of the micro-batches as a single batch. It waits for the device once, to read
  /// the report. It throws when training has diverged; after any error the gradients are gone.
  /// Its phases are under `Timer`s, and an active `tracking::Run` gets its figures. In a dry run it
  /// counts nothing, and its report is empty.
  StepReport step(const std::vector<Batch>& micro_batches);
  /// The mean loss over every target that counts, with no tape and on this rank alone. Put the model in
  /// evaluation mode first.
  double evaluate(const std::vector<Batch>& batches) const;

  /// The optimiser's and the scaler's state, the counts below and this thread's random position.
  StateDict state_dict() const;
  /// Checks everything first. The scaler keeps its own settings. Every rank may load the state of any.
  void load_state_dict(const StoredStateDict& stored);
  /// Throws what `load_state_dict` would, and changes nothing.
  void check_state_dict(const StoredStateDict& stored) const;

  DType precision() const { return precision_; }
  const LossScaler& scaler() const { return scaler_; }
  /// Steps so far, skipped ones included.
  std::int64_t steps() const { return steps_; }
  /// The micro-batches in those steps: the position in the data.
  std::int64_t batches() const { return batches_; }
  std::int64_t skipped_steps() const { return skipped_steps_; }
  /// All zeros unless `cuda_graph` is in effect.
  StepGraphStats graph_stats() const;

 private:
  struct Graphed;

  Tensor count_of(const std::vector<Batch>& micro_batches) const;
  Tensor forward(const Batch& batch, const Tensor& count) const;
  Tensor accumulate_gradients(const std::vector<Batch>& micro_batches);
  void update(const Tensor& loss, const Tensor& figures);
  void queue_step(const std::vector<Batch>& micro_batches, const Tensor& figures);
  StepReport read_report(const Tensor& figures) const;
  void track(const StepReport& report) const;
  void check_progress(const StepReport& report);
  StateDict state_without_optimizer() const;
  /// Nothing unless the loss was scaled then and is now.
  std::optional<StateDict> scaler_state_in(const StoredStateDict& stored) const;

  SummedLoss loss_;
  optim::Optimizer* optimizer_;
  TrainerOptions options_;
  DType precision_;
  LossScaler scaler_;
  std::shared_ptr<Graphed> graphed_;
  std::shared_ptr<dist::DataParallel> parallel_;
  /// From rank 0's seed, which is the one in the state.
  std::uint64_t seed_offset_ = 0;

  std::int64_t steps_ = 0;
  std::int64_t batches_ = 0;
  std::int64_t skipped_steps_ = 0;
  std::int64_t skipped_in_a_row_ = 0;
};

/// Two groups: matrices, which decay, and biases and norms, which do not.
std::vector<optim::ParamGroup> decay_groups(const Tensors& parameters);

}  // namespace halftape::train
#pragma GCC visibility pop
