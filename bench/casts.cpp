#include <cstring>

#include "timing.h"

// Bytes per second count both what is read and what is written.

namespace halftape::bench {
namespace {

constexpr std::int64_t elements = 64 << 20;

void cast(benchmark::State& state, DType from, DType to) {
  const Tensor source = rand({elements}, {from, default_device()});
  const Tensor target = empty({elements}, {to, default_device()});
  time_on(source.device(), state, [&] { target.copy_(source); });
  state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(source.nbytes() + target.nbytes()));
}

/// The peer: memcpy on every thread, or a device-to-device copy.
void plain_copy(benchmark::State& state) {
  if (default_device().is_cuda()) return cast(state, DType::f32, DType::f32);
  const Tensor source = rand({elements});
  const Tensor target = empty({elements});
  const auto* from = static_cast<const float*>(source.data_ptr());
  auto* to = static_cast<float*>(target.data_ptr());
  const int threads = device_properties(Device::cpu()).processors;
  const std::int64_t share = elements / threads;
  time_on(Device::cpu(), state, [&] {
#pragma omp parallel for
    for (int i = 0; i < threads; ++i) std::memcpy(to + i * share, from + i * share, share * sizeof(float));
  });
  state.SetBytesProcessed(state.iterations() * 2 * static_cast<std::int64_t>(source.nbytes()));
}

BENCHMARK(plain_copy)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(cast, f32_to_f16, DType::f32, DType::f16)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(cast, f32_to_bf16, DType::f32, DType::bf16)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(cast, f16_to_f32, DType::f16, DType::f32)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(cast, bf16_to_f32, DType::bf16, DType::f32)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(cast, f16_to_bf16, DType::f16, DType::bf16)->Apply(in_milliseconds);
BENCHMARK_CAPTURE(cast, bf16_to_f16, DType::bf16, DType::f16)->Apply(in_milliseconds);

}  // namespace
}  // namespace halftape::bench
