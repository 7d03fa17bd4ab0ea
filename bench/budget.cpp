#include <halftape/train/job.h>

#include "timing.h"

// What only a real card can say about a budget: the bytes that it loses, and the rate of its bus.

namespace halftape::bench {
namespace {

double used_mebibytes() {
  const MemoryStatus status = MemoryManager().check_memory();
  return static_cast<double>(status.total_bytes - status.free_bytes) / MiB;
}

/// Run it in a process of its own, so that `context_MiB` holds nothing else.
void budget_peak(benchmark::State& state) {
  if (default_device().is_cpu()) return state.SkipWithError("it needs a GPU");
  const double context = used_mebibytes();
  train::Job job({.overrides = {"preset=gpt2", "budget=640MiB", "steps=4"},
                  .default_text = std::string(1 << 16, 'a'),
                  .cuda_graph = true});
  double peak = 0;
  while (state.KeepRunning()) {
    job.run([&](const train::StepReport&) {
      peak = std::max(peak, used_mebibytes());
      return true;
    });
  }
  state.counters["planned_MiB"] = static_cast<double>(job.plan().value().peak_reserved_bytes) / MiB;
  state.counters["context_MiB"] = context;
  state.counters["used_MiB"] = peak;
}

void budget_bus(benchmark::State& state) {
  if (default_device().is_cpu()) return state.SkipWithError("it needs a GPU");
  const Tensor away = ones({64 << 20}, {.device = default_device()});
  const Tensor target = zeros_like(away);
  set_home(away, Home::host);
  time_on(target.device(), state, [&] { target.copy_(away); });
  state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(away.nbytes()));
}

BENCHMARK(budget_peak)->Iterations(1)->Apply(in_milliseconds);
BENCHMARK(budget_bus)->Apply(in_milliseconds);

}  // namespace
}  // namespace halftape::bench
