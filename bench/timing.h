#pragma once

#include <benchmark/benchmark.h>
#include <halftape/halftape.h>

namespace halftape::bench {

/// Times `work` until the device has finished it, after the pool has settled.
template <class Work>
void time_on(Device device, benchmark::State& state, const Work& work) {
  for (int warmup = 0; warmup < 2; ++warmup) work();
  synchronize(device);
  while (state.KeepRunning()) {
    work();
    synchronize(device);
  }
  state.SetLabel(device_properties(device).name);
}

inline void in_milliseconds(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseRealTime()->Unit(benchmark::kMillisecond);
}

}  // namespace halftape::bench
