#include "emulator/grid.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <optional>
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
  std::unique_ptr<Fiber> fiber;
  Stop stop;
  std::vector<AsyncCopy> copies;
};

struct Multiprocessor {
  const Kernel* kernel = nullptr;
  std::array<Thread, most_block_threads> threads;
  std::span<std::byte> dynamic_shared;
  std::vector<std::span<std::byte>> static_shared;
  Fiber scheduler;
  std::minstd_rand order;
  /// Of the warp whose turn it is.
  std::vector<unsigned> threads_to_run;
  std::array<void*, lanes_per_warp> operands{};
};

/// Never destroyed: freeing a static tensor may run kernels.
Multiprocessor& sm = *new Multiprocessor;

/// Each lane hands over to the next, and the last to the scheduler.
void hand_over(Fiber& running) {
  if (sm.threads_to_run.empty()) return running.switch_to(sm.scheduler);
  threadIdx.x = sm.threads_to_run.back();
  sm.threads_to_run.pop_back();
  running.switch_to(*sm.threads[threadIdx.x].fiber);
}

void suspend(const Stop& stop) {
  sm.threads[threadIdx.x].stop = stop;
  hand_over(*sm.threads[threadIdx.x].fiber);
}

void thread_main() {
  pending_copies().clear();
  sm.kernel->call();
  suspend({Stop::exited});
}

/// Calls `body(i)` for each i under `count`. Of any two, each is as likely to come first.
template <class Body>
void in_any_order(unsigned count, const Body& body) {
  const unsigned range = std::bit_ceil(count);
  const unsigned flipped = sm.order() % range;
  for (unsigned i = 0; i < range; ++i) {
    if ((i ^ flipped) < count) body(i ^ flipped);
  }
}

/// Faults, and says where each thread is, unless they have all stopped at one place.
void require_together(std::span<Thread> threads, const char* otherwise) {
  const auto end_of_run = [&](auto first) {
    return std::find_if(first, threads.end(), [&](const Thread& next) { return next.stop != first->stop; });
  };
  if (end_of_run(threads.begin()) == threads.end()) return;
  std::string message = otherwise;
  for (auto first = threads.begin(); first != threads.end(); first = end_of_run(first)) {
    const auto& [kind, site, instruction] = first->stop;
    const char* group = kind == Stop::block_barrier ? "block" : "warp";
    message += concat("\n  threads ", &first[0] - sm.threads.data(), " to ",
                      &end_of_run(first)[-1] - sm.threads.data());
    message += kind == Stop::exited ? " have exited"
                                    : concat(" wait for the ", group, " at ", site.file, ':', site.line);
  }
  fault(message);
}

/// Until each lane has exited or is at a barrier.
void run_warp(unsigned warp) {
  const unsigned first = warp * lanes_per_warp;
  const std::span lanes(&sm.threads[first], std::min<unsigned>(lanes_per_warp, blockDim.x - first));
  for (;;) {
    in_any_order(lanes.size(), [&](unsigned lane) { sm.threads_to_run.push_back(first + lane); });
    hand_over(sm.scheduler);
    if (std::ranges::none_of(lanes, [](const Thread& lane) { return lane.stop.instruction; })) return;
    require_together(lanes, "deadlock: an instruction of a whole warp waits for lanes that will never come");
    if (lanes.size() < lanes_per_warp) fault("an instruction of a whole warp, in a warp that is not whole");
    lanes[0].stop.instruction(sm.operands);
  }
}

void run_block(unsigned index) {
  blockIdx.x = index;
  fill_with_junk(sm.dynamic_shared);
  std::ranges::for_each(sm.static_shared, fill_with_junk);
  do {
    in_any_order(ceil_div(blockDim.x, lanes_per_warp), run_warp);
    require_together({sm.threads.data(), blockDim.x}, "divergent barrier: a block's threads have parted");
  } while (sm.threads[0].stop.kind != Stop::exited);
}

}  // namespace

void run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, std::size_t shared_bytes) {
  for (Thread& thread : std::span(sm.threads).first(threads)) {
    if (!thread.fiber) thread.fiber = std::make_unique<Fiber>(thread_main);
  }
  std::optional<GuardedMemory> shared;
  if (shared_bytes > 0) shared.emplace("shared memory", shared_bytes, sizeof(float4));
  sm.dynamic_shared = shared ? shared->bytes() : std::span<std::byte>();
  sm.kernel = &kernel;
  gridDim = blocks;
  blockDim = threads;
  running_kernel = kernel.type;
  in_any_order(blocks, run_block);
  running_kernel = nullptr;
}

void meet_block(Site site) { suspend({Stop::block_barrier, site}); }

void meet_warp(Site site, WarpInstruction instruction, void* operands) {
  sm.operands[threadIdx.x % lanes_per_warp] = operands;
  suspend({Stop::warp_instruction, site, instruction});
}

std::span<std::byte> dynamic_shared_memory() { return sm.dynamic_shared; }

void add_static_shared_memory(std::span<std::byte> variable) {
  fill_with_junk(sm.static_shared.emplace_back(variable));
}

std::vector<AsyncCopy>& pending_copies() { return sm.threads[threadIdx.x].copies; }

}  // namespace halftape::emulator
