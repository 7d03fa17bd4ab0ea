#pragma once

#include <halftape/memory.h>
#include <halftape/nn/module.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

/// Guard what needs real values with it: reading a tensor, `data_ptr()`, kernels and counters of your own.
bool is_dry_run();

/// What a dry run takes any GPU to be that this machine does not have.
struct AbsentGpu {
  int compute_capability = 80;
};

/// While it lives, this thread's tensors take no memory and its ops launch nothing, on any device, present or
/// not. The pools count as they would for real, starting from what they hold now. Reading a value is an
/// error.
///
/// When it ends, older models, gradients, optimisers, scalers, pools and the random position are as they
/// were, and the tensors made inside are of no further use. Scopes nest.
class DryRun {
 public:
  /// By default the enclosing scope's.
  [[nodiscard]] explicit DryRun(std::optional<AbsentGpu> gpu = {});
  ~DryRun();
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// For `set_memory_budget` inside a `DryRun`: a slab that is as large as turns out to be needed. Build the
/// model after that, and a plan packs its weights and optimiser state too. For real, set the budget to the
/// plan's `peak_reserved_bytes` at the same point.
inline constexpr std::size_t as_needed = SIZE_MAX;

/// One whole training step: making the batch, forward, backward, update and `zero_grad`.
using Step = std::function<void()>;

struct DryRunOptions {
  /// Whose memory to report. By default that of the model's parameters, a GPU if any is on one, else
  /// `default_device()`.
  std::optional<Device> device = {};
  /// With a model, the report also has `modules` and a `timeline`.
  const nn::Module* model = nullptr;
  /// As under the least `set_memory_budget` that works, which `peak_reserved_bytes` then is.
  bool under_budget = false;
};

/// Each figure includes the module's children. A tied weight counts for each module that has it.
struct ModuleUse {
  std::string name;  ///< Dotted; empty for the model itself.
  std::size_t weight_bytes = 0;
  /// What its forward and backward allocated that is live at the peak.
  std::size_t bytes_at_peak = 0;
  double matmul_flops = 0;
};

struct TimelinePoint {
  /// The share of the step's modelled cost that is done. It is not a time.
  double progress = 0;
  MemoryBreakdown live = {};
  /// `forward`, `recompute`, `backward`, or after those `update`.
  std::string phase = {};
  std::string module = {};
};

struct DryRunReport {
  Device device = {};
  std::size_t peak_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
  MemoryBreakdown at_peak = {};
  /// Live in pinned host memory.
  std::size_t peak_offloaded_bytes = 0;
  /// Of one step. The cost is these FLOPs plus the bytes that kernels touch, weighted for the kind of device.
  double matmul_flops = 0;
  double cost = 0;
  std::vector<ModuleUse> modules = {};
  /// The last step, at each allocation and release.
  std::vector<TimelinePoint> timeline = {};
  /// If the step has several backward passes: the peak of reserved bytes when the very first had ended.
  std::optional<std::size_t> first_backward_reserved_bytes = {};
  /// The part of `peak_reserved_bytes` that allows for a layout which never repeats.
  std::size_t margin_bytes = 0;
  /// The pinned host memory that is reserved, and what one step copies to or from it and files.
  std::size_t peak_host_bytes = 0;
  double bus_bytes = 0;
  /// Modelled times, in FLOPs of the device's fastest matmul: of the kernels, and with the copies that they
  /// do not hide.
  double compute_cost = 0;
  double step_cost = 0;
};

/// Runs `step` inside a `DryRun` three times, and again until its layout in memory repeats. The peaks are
/// those that real steps would have, to the byte, with the same number of CPU threads. If the layout never
/// repeats, a budget gets a margin: the bytes that a step leaves to the next. Afterwards each `Tensor`
/// variable that the step assigned is as it was.
DryRunReport dry_run(const Step& step, const DryRunOptions& options = {});

}  // namespace halftape
#pragma GCC visibility pop
