#pragma once

// What nvcc provides and a host compiler does not. With these declarations clang-tidy can read the kernels
// as plain C++, whichever toolkit is installed.

#include <cuda_runtime.h>

#undef __grid_constant__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __noinline__

extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;

void __syncthreads();
void __syncwarp();
std::size_t __cvta_generic_to_shared(const void*);
int __ffs(int);
unsigned __ballot_sync(unsigned, int);
template <class T>
T __shfl_sync(unsigned, T, int);
template <class T>
T __shfl_xor_sync(unsigned, T, int);
template <class T>
void __stwb(T*, T);
int atomicCAS(int*, int, int);
float atomicAdd(float*, float);
