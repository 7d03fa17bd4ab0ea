// Lesson 6, regions and scans: docs/course/6_scan.md.

#include <halftape/halftape.h>

#include <iomanip>
#include <iostream>

namespace ht = halftape;

namespace {

constexpr std::size_t steps = 400;
int calls = 0;

ht::Tensor settle(const ht::Tensor& rate, const ht::Tensor& start) {
  return ht::scan("time", steps, start, [rate](std::int64_t, const ht::Tensor& state) {
    ++calls;
    return state - rate * ht::tanh(state);
  });
}

/// Runs of one length, for all steps but the last few, which backward needs first.
std::vector<ht::CheckpointRun> runs_of(std::size_t length) {
  std::vector<ht::CheckpointRun> runs;
  for (std::size_t begin = 0; begin + length < steps; begin += length)
    runs.push_back({begin, begin + length});
  return runs;
}

}  // namespace

int main() try {
  const ht::Device cpu = ht::Device::cpu();
  const ht::Tensor rate = ht::full({}, 0.01, {.requires_grad = true});
  const ht::Tensor start = ht::randn({16384});  // A state is 64 KiB.
  float gradient = 0;
  const auto step = [&] {
    const ht::Tensor slope = ht::grad({ht::sum(settle(rate, start))}, {rate})[0];
    if (!ht::is_dry_run()) gradient = slope.item<float>();
  };
  step();
  const float expected = gradient;

  const auto report = [&](const std::string& name) {
    calls = 0;
    ht::reset_peak_memory(cpu);
    step();
    std::cout << std::left << std::setw(18) << name << std::right << std::setw(4)
              << ht::memory_stats(cpu).peak_bytes / start.nbytes() << " states" << std::setw(6) << calls
              << " calls, " << (gradient == expected ? "the same" : "another") << " gradient\n";
  };
  report("no plan");
  for (const std::size_t length : {2, 20, 200}) {
    ht::apply_schedule({.regions = {{"time", {}, runs_of(length)}}});
    report("runs of " + std::to_string(length));
  }

  ht::apply_schedule(ht::plan_memory(step, 4 * ht::MiB, {.device = cpu}));
  report("planned");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
