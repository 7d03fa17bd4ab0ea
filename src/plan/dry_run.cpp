#include "plan/dry_run.h"

#include <algorithm>
#include <limits>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/check.h"
#include "core/dry.h"
#include "memory/pool.h"
#include "plan/device.h"
#include "plan/recorder.h"

namespace halftape {
namespace {

constexpr int least_steps = 3;
constexpr int most_growing_steps = 12;
constexpr int most_steps = 64;

DeviceProperties stand_in_gpu(int capability) {
  check(capability >= 75, "DryRun: expected a compute capability of 75 or more, got ", capability);
  return {"a GPU that is not here", 1, capability, capability >= 80};
}

/// One inside another has that one's GPU.
int enclosing_capability() {
  return dry_state != nullptr ? dry_state->absent_gpu.compute_capability : AbsentGpu().compute_capability;
}

/// When it ends, it puts back whatever has announced a change.
class Undoer final : public Observer {
 public:
  Undoer() = default;
  Undoer(const Undoer&) = delete;
  Undoer& operator=(const Undoer&) = delete;
  ~Undoer() override {
    for (const auto& [object, undo] : std::exchange(undo_, {})) undo();
  }

  /// Nothing needs putting back, and a snapshot would hold its memory.
  void on_created(const void* object) override {
    undo_[object] = [] {};
  }

  void before_change(const void* object, const std::function<std::function<void()>()>& snapshot) override {
    if (!undo_.contains(object)) undo_[object] = snapshot();
  }

 private:
  std::unordered_map<const void*, std::function<void()>> undo_;
};

/// Ends a step that has passed its cap. It is no std::exception, so that user code which handles errors lets
/// it pass.
struct OverTheCap {};

/// Watches one step for the cap, and for the tensors that it leaves to the next.
class StepWatcher final : public Observer {
 public:
  StepWatcher(Device device, std::size_t most_bytes)
      : device_(device), most_bytes_(most_bytes), before_(memory_stats(device)) {}

  bool is_over() const { return memory_stats(device_).peak_reserved_bytes > most_bytes_; }
  bool has_grown() const { return memory_stats(device_).live_bytes > before_.live_bytes; }
  std::size_t carried_bytes() const { return carried_bytes_; }

  void before_gradient(Backward&) override {
    if (is_over()) throw OverTheCap();
  }

  void on_memory(const Device& device, const Allocation& allocation, std::int64_t change) override {
    if (device == device_ && allocation.serial > before_.allocations)
      carried_bytes_ += change > 0 ? allocation.padded_bytes : -allocation.padded_bytes;
  }

 private:
  Device device_;
  std::size_t most_bytes_;
  MemoryStats before_;
  std::size_t carried_bytes_ = 0;
};

}  // namespace

bool is_dry_run() { return dry_state != nullptr; }

struct DryRun::State {
  explicit State(int capability) : dry{.outer = dry_state, .absent_gpu = stand_in_gpu(capability)} {}

  DryState dry;
  ScopedValue<DryState*> current{dry_state, &dry};
  ScopedValue<RandomState> random{execution_state().random, random_state()};
  Undoer undoer;
};

DryRun::DryRun(std::optional<AbsentGpu> gpu)
    : state_(std::make_unique<State>(gpu ? gpu->compute_capability : enclosing_capability())) {}
DryRun::~DryRun() = default;

std::optional<DryRunReport> dry_run_within(const Step& step, const DryRunOptions& options,
                                           std::size_t most_bytes, std::size_t margin) {
  const Device device = options.device             ? *options.device
                        : options.model != nullptr ? device_of(*options.model)
                                                   : default_device();
  const DryRun dry;
  Recorder recorder(device, options.model);
  const RestoredVariables variables;
  dry_state->owns_peaks = true;
  Pool& pool = *Pool::of(device);
  if (options.under_budget) set_memory_budget(device, as_needed);
  pool.reset_peak();
  Pool::pinned_for(device)->reset_peak();

  // A tensor that lives from one step into the next can shift the others for many steps, so a step that takes
  // nothing new proves nothing. A layout that has been seen before does.
  std::set<std::uint64_t> layouts;
  int growing_steps = 0;
  most_bytes -= std::min(most_bytes, margin);
  for (int steps = 1; steps <= most_steps; ++steps) {
    StepWatcher watcher(device, most_bytes);
    recorder.on_step();
    try {
      step();
    } catch (const OverTheCap&) {
      return std::nullopt;
    }
    if (watcher.is_over()) return std::nullopt;
    if (!layouts.insert(pool.layout()).second && steps >= least_steps) break;
    growing_steps = watcher.has_grown() ? growing_steps + 1 : 0;
    check(growing_steps < most_growing_steps, "dry_run: the step holds more memory after each of ",
          growing_steps, " runs; does it keep a tensor or a graph from each?");
    // Tensors that are made anew in each step wander for ever, and the gaps between them with them.
    if (steps == most_steps && options.under_budget) margin = std::max(margin, watcher.carried_bytes());
  }
  const MemoryStats stats = pool.stats();
  DryRunReport report{device, stats.peak_bytes, stats.peak_reserved_bytes + margin, stats.at_peak,
                      Pool::pinned_for(device)->stats().peak_bytes};
  report.margin_bytes = margin;
  report.peak_host_bytes = Pool::pinned_for(device)->stats().peak_reserved_bytes;
  recorder.fill(report);
  return report;
}

DryRunReport dry_run(const Step& step, const DryRunOptions& options) {
  return dry_run_within(step, options, std::numeric_limits<std::size_t>::max()).value();
}

}  // namespace halftape
