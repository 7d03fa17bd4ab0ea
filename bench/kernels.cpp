#include "timing.h"

// The kernels of a GPT-2 step at its width, on tensors far larger than any cache. Bytes are those that each
// must read and write.

namespace halftape::bench {
namespace {

constexpr std::int64_t width = 768;

std::int64_t row_count() { return default_device().is_cuda() ? 65536 : 8192; }

Tensor input(const Shape& shape, DType dtype = default_dtype()) {
  return randn(shape, {dtype, default_device(), true});
}

/// Times `op`, or its gradient alone.
void time_op(benchmark::State& state, bool backward, const Tensors& inputs,
             const std::function<Tensor()>& op) {
  if (!backward) return time_on(default_device(), state, no_grad(op));
  const Tensor output = op();
  const Tensor seed = ones_like(output);
  time_on(default_device(), state,
          [&] { grad({output}, inputs, {.grad_outputs = {seed}, .retain_graph = true}); });
}

void count_bytes(benchmark::State& state, std::int64_t elements, std::int64_t bytes_each) {
  state.SetBytesProcessed(state.iterations() * elements * bytes_each);
}

void kernel_gelu(benchmark::State& state, bool backward) {
  const Tensor x = input({row_count(), 4 * width});
  time_op(state, backward, {x}, [&] { return gelu(x, GeluApproximation::tanh); });
  count_bytes(state, x.numel(), backward ? 6 : 4);
}

void kernel_add_layer_norm(benchmark::State& state, bool backward) {
  const Tensors in{input({row_count(), width}, DType::f32), input({row_count(), width}),
                   input({width}, DType::f32), input({width}, DType::f32)};
  time_op(state, backward, in, [&] {
    return add_layer_norm(in[0], in[1], {width}, in[2], in[3], {.dtype = default_dtype()}).normalized;
  });
  count_bytes(state, in[0].numel(), 12);
}

void kernel_cross_entropy(benchmark::State& state, bool backward) {
  const Tensor logits = input({row_count() / 16, 50264});
  const Tensor targets = zeros({logits.size(0)}, {DType::i64, default_device()});
  time_op(state, backward, {logits}, [&] { return cross_entropy(logits, targets); });
  count_bytes(state, logits.numel(), backward ? 4 : 2);
}

/// One pass for the gradients' norm, and one to update.
void kernel_adamw(benchmark::State& state) {
  const Tensor weight = input({row_count(), 2 * width}, DType::f32);
  weight.set_grad(ones_like(weight));
  optim::AdamW optimizer({weight});
  time_on(default_device(), state, [&] { optimizer.step(); });
  count_bytes(state, weight.numel(), 4 + 28);
}

/// Causal, so half of the scores. Backward counts as five products to the forward's two.
void kernel_attention(benchmark::State& state, bool backward) {
  const Shape shape{row_count() / 4096, 12, 1024, 64};
  const Tensors in{input(shape), input(shape), input(shape)};
  time_op(state, backward, in,
          [&] { return scaled_dot_product_attention(in[0], in[1], in[2], {.is_causal = true}); });
  state.counters["FLOP/s"] = {static_cast<double>((backward ? 5 : 2) * shape.numel() * shape[2]),
                              benchmark::Counter::kIsIterationInvariantRate};
}

BENCHMARK_CAPTURE(kernel_gelu, forward, false)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(kernel_gelu, backward, true)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(kernel_add_layer_norm, forward, false)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(kernel_add_layer_norm, backward, true)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(kernel_cross_entropy, forward, false)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(kernel_cross_entropy, backward, true)->Apply(in_milliseconds);
BENCHMARK(kernel_adamw)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(kernel_attention, forward, false)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(kernel_attention, backward, true)->Apply(in_milliseconds);

}  // namespace
}  // namespace halftape::bench
