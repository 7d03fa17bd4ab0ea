#pragma once

#include <vector_types.h>

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <typeinfo>
#include <vector>

// Runs a kernel. Blocks go one at a time, and each of a block's threads is a fiber that runs until it must
// wait for others. So a warp gets as far ahead as the barriers let it. The order of blocks, of warps and of
// lanes changes at every turn, the same way in every run.

inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;

namespace halftape::emulator {

inline constexpr int lanes_per_warp = 32;
inline constexpr int most_block_threads = 1024;

struct Kernel {
  const void* entry;
  const std::type_info* type;
  /// What each thread does.
  std::function<void()> call;
};

void run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, std::size_t shared_bytes);

/// Its type names its spec. Null between kernels.
inline const std::type_info* running_kernel = nullptr;

// The rest is for the thread that is running.

/// A line of a kernel. As a default argument, `here()` is the caller's.
struct Site {
  static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }

  const char* file = "";
  int line = 0;
};

/// Returns once every thread of the block has come to this barrier.
void meet_block(Site site);

/// An instruction of a whole warp, over the operands that each lane brought.
using WarpInstruction = void (*)(const std::array<void*, lanes_per_warp>&);
/// Returns once every lane of the warp has come here, and the instruction has run.
void meet_warp(Site site, WarpInstruction instruction, void* operands);

/// Both kinds of shared memory are junk when a block starts.
std::span<std::byte> dynamic_shared_memory();
void add_static_shared_memory(std::span<std::byte> variable);

/// `source` may be shorter than `target`, whose rest becomes zeros.
struct AsyncCopy {
  std::span<std::byte> target;
  std::span<const std::byte> source;
};
/// Those that this thread has started, and not waited for.
std::vector<AsyncCopy>& pending_copies();

}  // namespace halftape::emulator
