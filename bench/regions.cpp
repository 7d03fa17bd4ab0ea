#include <chrono>
#include <cstdio>

#include "region_models.h"

// The planner beside checkpoints by hand. Bytes and costs are counted in dry runs on CUDA, with no offload,
// which the checkpoints do not use either. Only the planner's own time is measured.

namespace halftape::bench {
namespace {

const Device gpu = Device::cuda();

double in_mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / MiB; }

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The ways that no other beats in both bytes and cost, smallest first.
template <class Model>
std::vector<DryRunReport> best_by_hand(Model& model) {
  std::vector<DryRunReport> all;
  all.reserve(Model::ways);
  for (int way = 0; way < Model::ways; ++way)
    all.push_back(dry_run(step_of(model, gpu, way), {.device = gpu, .under_budget = true}));
  std::ranges::sort(
      all, {}, [](const DryRunReport& report) { return std::pair(report.peak_reserved_bytes, report.cost); });
  std::vector<DryRunReport> best;
  for (const DryRunReport& report : all) {
    if (best.empty() || report.cost < best.back().cost) best.push_back(report);
  }
  return best;
}

template <class Model, class... Sizes>
void compare(const char* name, Sizes... sizes) {
  const DryRun dry;
  set_memory_budget(gpu, as_needed);
  Model model(sizes...);
  model.to(gpu);
  const Step step = step_of(model, gpu);
  const DryRunReport plain = dry_run(step, {.device = gpu, .under_budget = true});
  const std::vector<DryRunReport> by_hand = best_by_hand(model);

  const auto start = std::chrono::steady_clock::now();
  Planner planner(step, {.offload = false, .device = gpu});
  const std::size_t least = planner.min_budget();
  const double seconds = seconds_since(start);
  std::printf(
      "\n%s: %.1f MiB with no plan. Least budget %.1f MiB, found in %.1f s; by hand %.1f MiB; with offload "
      "%.1f MiB\n",
      name, in_mebibytes(plain.peak_reserved_bytes), in_mebibytes(least), seconds,
      in_mebibytes(by_hand[0].peak_reserved_bytes),
      in_mebibytes(Planner(step, {.device = gpu}).min_budget()));
  std::printf("%12s %16s %16s\n", "MiB", "cost by hand", "cost planned");
  for (const DryRunReport& hand : by_hand) {
    const std::optional<Plan> plan = planner.try_plan(hand.peak_reserved_bytes);
    std::printf("%12.1f %15.1f%%", in_mebibytes(hand.peak_reserved_bytes),
                100 * (hand.cost / plain.cost - 1));
    if (!plan) {
      std::printf(" %16s\n", "refused");
      continue;
    }
    const DryRun applied;
    apply_schedule(*plan);
    const double cost = dry_run(step, {.device = gpu}).cost;
    std::printf(" %15.1f%%%s\n", 100 * (cost / plain.cost - 1),
                cost > hand.cost * (1 + 1e-9) ? "  dearer" : "");
  }
}

void plan_a_long_scan() {
  constexpr std::int64_t steps = 10'000;
  constexpr std::int64_t width = 512;
  const DryRun dry;
  set_memory_budget(gpu, as_needed);
  const Tensor weight = zeros({width, width}, {.device = gpu, .requires_grad = true});
  const auto step_of_length = [&](std::int64_t count) {
    return [&weight, count] {
      const auto advance = [&weight](std::int64_t, const Tensor& state) {
        return tanh(linear(state, weight));
      };
      sum(scan("time", count, zeros({width, width}, {.device = gpu}), advance)).backward();
      weight.set_grad({});
    };
  };
  // The weight, its gradient and the matmul's workspace, beside the states.
  const std::size_t state = weight.nbytes();
  const std::size_t budget = 2 * state + 32 * MiB + 64 * state;
  const auto start = std::chrono::steady_clock::now();
  const Plan plan = plan_memory(step_of_length(steps), budget, {.offload = false});
  std::printf("\nA scan of %d steps in the room of 64 states: %.2f more forwards, planned in %.1f s\n",
              static_cast<int>(steps), 3 * plan.extra_matmul_flops, seconds_since(start));
}

}  // namespace
}  // namespace halftape::bench

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace halftape::bench;
  compare<UNet>("U-Net, 8 x 256 x 256", 8, 256, 64);
  compare<EncoderDecoder>("Encoder-decoder, 6 + 6 layers, 32 x 512 x 256", 32, 512, 256);
  compare<Lstm>("LSTM, 1,000 steps of 256 x 1,024", 256, 1000, 1024);
  compare<Oscillators>("Simulation, 1,000 steps of 2^20 bodies", 1 << 20, 1000);
  plan_a_long_scan();
}
