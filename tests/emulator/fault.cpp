#include "emulator/fault.h"

#include <boost/core/demangle.hpp>
#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "core/check.h"
#include "emulator/grid.h"

namespace halftape::emulator {

void report_fault(const std::string& what) {
  std::cerr << "CUDA emulator: " << what << '\n';
  if (running_kernel == nullptr) return;
  std::cerr << "  in a kernel " << boost::core::demangle(running_kernel->name()) << ", block " << blockIdx.x
            << " of " << gridDim.x << ", thread " << threadIdx.x << " of " << blockDim.x << '\n';
}

void fault(const std::string& what) {
  report_fault(what);
  std::abort();
}

void require_aligned(const void* address, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes != 0)
    fault(concat("an access of ", bytes, " bytes at the misaligned address ", address));
}

}  // namespace halftape::emulator
