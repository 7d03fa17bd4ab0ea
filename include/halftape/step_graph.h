#pragma once

#include <halftape/device.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#pragma GCC visibility push(default)
namespace halftape {

struct StepGraphStats {
  /// Calls that ran the function, whether or not they captured it.
  std::int64_t runs = 0;
  std::int64_t captures = 0;
  std::int64_t replays = 0;
  /// Why the last try at a capture failed, or the last graph was dropped. Empty once there is a graph.
  std::string obstacle;
};

/// A whole step (forward, backward, scaler and optimiser) as one CUDA graph.
///
/// The first call runs `step`, the second captures it, and later ones launch the graph instead. They give the
/// same bits as running it, with new random numbers and learning rates each time. But a launch runs none of
/// the step's host code, so that must queue the same work on the same tensors every time: `copy_` each new
/// batch into the tensors that it reads. Tensors that it leaves behind are overwritten by the next call.
///
/// When the graph no longer stands for the step, because a tensor is gone, or a scope, or a module or an
/// optimiser that it uses, has changed, the step runs and is captured again. One that cannot be captured,
/// because it reads a value or computes on the CPU, just runs. So does any step on the CPU or in a dry run.
class StepGraph {
 public:
  explicit StepGraph(std::function<void()> step, Device device = default_device());
  StepGraph(StepGraph&& other) noexcept;
  StepGraph& operator=(StepGraph&& other) noexcept;
  ~StepGraph();

  void operator()();
  /// Drops the graph, and its hold on the cache. Call it when something of your own changes what the step
  /// does.
  void reset();
  const StepGraphStats& stats() const;

 private:
  struct State;
  State& state() const;
  std::unique_ptr<State> state_;
};

}  // namespace halftape
#pragma GCC visibility pop
