#include "timing.h"

namespace halftape::bench {
namespace {

/// A chain of tiny ops: the cost of the tape and the pool, with next to no arithmetic.
void tiny_ops(benchmark::State& state, bool with_backward) {
  constexpr int chain = 1000;
  const Tensor x = ones({4}, {.device = default_device(), .requires_grad = with_backward});
  const Tensor one = ones_like(x);
  time_on(x.device(), state, [&] {
    Tensor y = x;
    for (int i = 0; i < chain; ++i) y = y * one;
    if (with_backward) y.backward(one);
  });
  state.counters["per_op"] = {chain,
                              benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
}

BENCHMARK_CAPTURE(tiny_ops, forward, false)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(tiny_ops, forward_and_backward, true)->Apply(in_milliseconds);

}  // namespace
}  // namespace halftape::bench
