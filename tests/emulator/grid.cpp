#include "emulator/grid.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>

#include "core/check.h"
#include "core/shape.h"
#include "emulator/fault.h"
#include "emulator/fiber.h"
#include "emulator/guarded_memory.h"

namespace halftape::emulator {
namespace {

/// Why a thread is not running.
struct Stop {
  enum Kind { exited, block_barrier, warp_instruction };

  bool operator==(const Stop& other) const {
    return kind == other.kind && instruction == other.instruction && site.line == other.site.line &&
           (site.file == other.site.file || std::strcmp(site.file, other.site.file) == 0);
  }

  Kind kind = exited;
  Site site = {};
  WarpInstruction instruction = nullptr;
};

struct Thread {
  Fiber* fiber = nullptr;
  Stop stop;
  void* operands = nullptr;
  std::vector<AsyncCopy> copies;
};

/// There is one, and it runs one kernel at a time.
struct Multiprocessor {
  std::array<Thread, most_block_threads> threads;
  const std::function<void()>* kernel = nullptr;
  std::span<std::byte> dynamic_shared;
  std::vector<std::span<std::byte>> static_shared;
  std::minstd_rand order;
};

Multiprocessor& multiprocessor() {
  static auto* const only = new Multiprocessor;  // Freeing a static tensor may run kernels.
  return *only;
}

Thread& this_thread() { return multiprocessor().threads[threadIdx.x]; }

void suspend(const Stop& stop) {
  Thread& thread = this_thread();
  thread.stop = stop;
  thread.fiber->suspend();
}

void thread_main() {
  this_thread().copies.clear();
  (*multiprocessor().kernel)();
  suspend({Stop::exited});
}

/// Calls `body(i)` for each i under `count`. Of any two, each is as likely to come first.
template <class Body>
void in_any_order(unsigned count, const Body& body) {
  const unsigned range = std::bit_ceil(count);
  const unsigned flipped = multiprocessor().order() % range;
  for (unsigned i = 0; i < range; ++i) {
    if ((i ^ flipped) < count) body(i ^ flipped);
  }
}

/// Faults, and says where each thread is, unless they have all stopped at one place.
void require_together(std::span<Thread> threads, const char* otherwise) {
  const auto end_of_run = [&](auto first) {
    return std::find_if(first, threads.end(),
                        [&](const Thread& thread) { return thread.stop != first->stop; });
  };
  if (end_of_run(threads.begin()) == threads.end()) return;
  std::string message = otherwise;
  for (auto first = threads.begin(); first != threads.end(); first = end_of_run(first)) {
    const auto index = &*first - multiprocessor().threads.data();
    const auto& [kind, site, instruction] = first->stop;
    message += concat("\n  threads ", index, " to ", index + (end_of_run(first) - first) - 1);
    if (kind == Stop::exited)
      message += " have exited";
    else
      message += concat(" wait for the ", kind == Stop::block_barrier ? "block" : "warp", " at ", site.file,
                        ':', site.line);
  }
  fault(message);
}

/// Until each lane has exited or is at a barrier.
void run_warp(unsigned first) {
  const auto lanes = std::span(multiprocessor().threads)
                         .subspan(first, std::min<unsigned>(lanes_per_warp, blockDim.x - first));
  for (;;) {
    bool meets = false;
    WarpOperands operands{};
    in_any_order(lanes.size(), [&](unsigned lane) {
      Thread& thread = lanes[lane];
      threadIdx.x = first + lane;
      if (thread.fiber == nullptr) thread.fiber = new Fiber(thread_main);
      thread.fiber->resume();
      meets |= thread.stop.kind == Stop::warp_instruction;
      operands[lane] = thread.operands;
    });
    if (!meets) return;
    require_together(lanes, "deadlock: an instruction of a whole warp waits for lanes that will never come");
    if (lanes.size() < lanes_per_warp) fault("an instruction of a whole warp, in a warp that is not whole");
    lanes[0].stop.instruction(operands);
  }
}

void run_block(unsigned index) {
  blockIdx.x = index;
  fill_with_junk(multiprocessor().dynamic_shared);
  std::ranges::for_each(multiprocessor().static_shared, fill_with_junk);
  const auto threads = std::span(multiprocessor().threads).first(blockDim.x);
  do {
    in_any_order(ceil_div(blockDim.x, lanes_per_warp),
                 [](unsigned warp) { run_warp(warp * lanes_per_warp); });
    require_together(threads,
                     "divergent barrier: not every thread of the block came to the same __syncthreads");
  } while (threads[0].stop.kind != Stop::exited);
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& kernel) {
  const GuardedMemory shared("shared memory", shared_bytes, sizeof(float4));
  multiprocessor().dynamic_shared = shared.bytes();
  multiprocessor().kernel = &kernel;
  gridDim = blocks;
  blockDim = threads;
  in_any_order(blocks, run_block);
}

void meet_block(Site site) { suspend({Stop::block_barrier, site}); }

void meet_warp(Site site, WarpInstruction instruction, void* operands) {
  this_thread().operands = operands;
  suspend({Stop::warp_instruction, site, instruction});
}

std::span<std::byte> dynamic_shared_memory() { return multiprocessor().dynamic_shared; }

void add_static_shared_memory(std::span<std::byte> variable) {
  fill_with_junk(variable);
  multiprocessor().static_shared.push_back(variable);
}

std::vector<AsyncCopy>& pending_copies() { return this_thread().copies; }

}  // namespace halftape::emulator
