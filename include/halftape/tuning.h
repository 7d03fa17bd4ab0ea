#pragma once

// Process-wide switches for CUDA. Nothing else in the library changes them.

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

/// When off, a call leaves the GPU that it used current. Going back to a thread's first device, 0, creates a
/// context of some hundreds of MiB there, so turn it off in a program with no CUDA code of its own. On at
/// first.
void set_restore_cuda_device(bool enable);
bool restore_cuda_device();

}  // namespace halftape
#pragma GCC visibility pop
