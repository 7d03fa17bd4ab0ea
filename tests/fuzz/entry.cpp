#include <csignal>
#include <cstddef>
#include <cstdint>

#include "fuzz/targets.h"

// What libFuzzer calls. It is compiled once for each target, which HALFTAPE_FUZZ_TARGET names.

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int*, char***) {
  // libFuzzer counts only wall time. This makes a limit on CPU time end the run cleanly, with its figures.
  std::signal(SIGXCPU, [](int) { std::raise(SIGUSR1); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  halftape::fuzz::HALFTAPE_FUZZ_TARGET({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
