#pragma once

#include <boost/core/demangle.hpp>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "emulator/grid.h"

namespace halftape::emulator {

/// Prints what went wrong, and in which kernel, block and thread.
inline void report_fault(const std::string& what) {
  std::fprintf(stderr, "CUDA emulator: %s\n", what.c_str());
  if (running_kernel == nullptr) return;
  std::fprintf(stderr, "  in a kernel %s, block %u of %u, thread %u of %u\n",
               boost::core::demangle(running_kernel->name()).c_str(), blockIdx.x, gridDim.x, threadIdx.x,
               blockDim.x);
}

[[noreturn]] inline void fault(const std::string& what) {
  report_fault(what);
  std::abort();
}

}  // namespace halftape::emulator
