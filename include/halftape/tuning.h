#pragma once

// Process-wide switches that trade exactness or repeatability for speed on CUDA.
// Nothing else in the library changes them.

#pragma GCC visibility push(default)
namespace halftape {

/// Lets FP32 matmuls round their inputs to TF32 and use tensor cores. Off at first.
void set_allow_tf32(bool allow);
bool allow_tf32();

/// Times cuBLASLt's candidates the first time it meets a shape, and keeps the fastest. Off at first.
void set_matmul_autotune(bool enable);
bool matmul_autotune();

/// When off, an embedding's gradient is summed with atomics, in no fixed order. On at first.
void set_deterministic(bool enable);
bool deterministic();

/// Turns TF32 and autotuning on, and determinism off.
void optimize_memory_efficient_ops();

}  // namespace halftape
#pragma GCC visibility pop
