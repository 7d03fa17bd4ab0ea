#include "timing.h"

namespace halftape::bench {
namespace {

/// A chain of tiny ops: the cost of the tape and the pool, with next to no arithmetic.
void tiny_ops(benchmark::State& state, bool with_backward) {
  const std::int64_t chain = state.range();
  const Tensor x = ones({4}, {.device = default_device(), .requires_grad = with_backward});
  const Tensor one = ones_like(x);
  time_on(x.device(), state, [&] {
    Tensor y = x;
    for (int i = 0; i < chain; ++i) y = y * one;
    if (with_backward) y.backward(one);
  });
  state.counters["per_op"] = {static_cast<double>(chain),
                              benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
}

BENCHMARK_CAPTURE(tiny_ops, forward, false)->Arg(1000)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(tiny_ops, forward_and_backward, true)
    ->Arg(1000)
    ->Arg(10000)
    ->Arg(100000)
    ->Apply(in_milliseconds);

}  // namespace
}  // namespace halftape::bench
