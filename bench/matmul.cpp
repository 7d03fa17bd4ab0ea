#include "eigen_product.h"
#include "timing.h"

// The first feed-forward layer of the `small` model.

namespace halftape::bench {
namespace {

constexpr std::int64_t rows = 2048;
constexpr std::int64_t inputs = 384;
constexpr std::int64_t outputs = 1536;

void count_flops(benchmark::State& state) {
  state.counters["FLOP/s"] = {2.0 * rows * inputs * outputs, benchmark::Counter::kIsIterationInvariantRate};
}

void linear_layer(benchmark::State& state, DType dtype) {
  const Tensor x = randn({rows, inputs}, {dtype, default_device()});
  const Tensor weight = randn({outputs, inputs}, {dtype, default_device()});
  time_on(x.device(), state, [&] { linear(x, weight); });
  count_flops(state);
}

void linear_layer_by_eigen(benchmark::State& state) {
  const Tensor x = randn({rows, inputs});
  const Tensor weight = randn({outputs, inputs});
  const Tensor out = empty({rows, outputs});
  const auto floats = [](const Tensor& tensor) { return static_cast<float*>(tensor.data_ptr()); };
  time_on(Device::cpu(), state,
          [&] { eigen_linear(floats(x), floats(weight), floats(out), rows, inputs, outputs); });
  count_flops(state);
}

BENCHMARK(linear_layer_by_eigen)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(linear_layer, f32, DType::f32)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(linear_layer, bf16, DType::bf16)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(linear_layer, f16, DType::f16)->Apply(in_milliseconds);

}  // namespace
}  // namespace halftape::bench
