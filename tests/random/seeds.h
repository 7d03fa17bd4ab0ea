#pragma once

namespace halftape::programs {

/// How many programs the tests run unless told otherwise. The CUDA cases must also be quick when emulated.
inline constexpr int cpu_programs = 200;
inline constexpr int cuda_programs = 8;

}  // namespace halftape::programs
