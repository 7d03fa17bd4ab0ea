#include "plan/dry_run.h"

#include <limits>
#include <set>

#include "core/check.h"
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

}  // namespace

bool is_dry_run() { return dry_state != nullptr; }

struct DryRun::State {
  explicit State(int capability) : dry{.outer = dry_state, .absent_gpu = stand_in_gpu(capability)} {}
  ~State() {
    for (const auto& [object, undo] : dry.undo) undo();
    dry.undo.clear();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  DryState dry;
  ScopedValue<DryState*> current{dry_state, &dry};
  ScopedValue<RandomState> random{execution_state().random, random_state()};
};

DryRun::DryRun(std::optional<AbsentGpu> gpu)
    : state_(std::make_unique<State>(gpu ? gpu->compute_capability : enclosing_capability())) {}
DryRun::~DryRun() = default;

double cost_of(const Work& work, Device device) {
  const double flops_per_byte = device.is_cuda() ? 100 : 10;
  // The bus to the host is some 60 times slower than the device's memory, but most of a copy hides behind
  // kernels.
  constexpr double bus_penalty = 16;
  return work.matmul_flops + flops_per_byte * (work.bytes + bus_penalty * work.offloaded_bytes);
}

void observe_steps(const Step& step, int steps, Device device, DryObserver& observer) {
  const DryRun dry;
  const ScopedValue observing(dry_state->observer, &observer);
  set_memory_budget(device, std::nullopt);
  for (int i = 0; i < steps; ++i) {
    observer.on_step();
    step();
  }
}

std::optional<DryRunReport> dry_run_within(const Step& step, const DryRunOptions& options,
                                           std::size_t most_bytes) {
  const Device device = options.device             ? *options.device
                        : options.model != nullptr ? device_of(*options.model)
                                                   : default_device();
  const DryRun dry;
  Recorder recorder(device, options.model);
  const ScopedValue<DryObserver*> observing(dry_state->observer, &recorder);
  Pool& pool = *Pool::of(device);
  if (options.under_budget) set_memory_budget(device, as_needed);
  pool.reset_peak();
  Pool::pinned_for(device)->reset_peak();

  // A tensor that lives from one step into the next can shift the others for many steps, so a step that takes
  // nothing new proves nothing. A layout that has been seen before does.
  std::set<std::uint64_t> layouts;
  int growing_steps = 0;
  for (int steps = 1;; ++steps) {
    const std::size_t live_before = pool.stats().live_bytes;
    recorder.on_step();
    step();
    if (pool.stats().peak_reserved_bytes > most_bytes) return std::nullopt;
    if (!layouts.insert(pool.layout()).second && steps >= least_steps) break;
    growing_steps = pool.stats().live_bytes > live_before ? growing_steps + 1 : 0;
    check(growing_steps < most_growing_steps, "dry_run: the step holds more memory after each of ",
          growing_steps, " runs; does it keep a tensor or a graph from each?");
    if (steps == most_steps && options.under_budget) return std::nullopt;
    if (steps == most_steps) break;  // With no cap, a later segment does no harm.
  }
  const MemoryStats stats = pool.stats();
  DryRunReport report{device, stats.peak_bytes, stats.peak_reserved_bytes, stats.at_peak,
                      Pool::pinned_for(device)->stats().peak_bytes};
  recorder.fill(report);
  return report;
}

DryRunReport dry_run(const Step& step, const DryRunOptions& options) {
  std::optional<DryRunReport> report = dry_run_within(step, options, std::numeric_limits<std::size_t>::max());
  check(report.has_value(), "dry_run: the step's layout in memory does not repeat within ", most_steps,
        " runs; end it with zero_grad, and keep no tensor into the next");
  return *std::move(report);
}

}  // namespace halftape
