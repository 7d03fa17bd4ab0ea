#pragma once

#include <halftape/device.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "core/export.h"
#include "core/state.h"

// A dry run, as the layers below plan/ meet it. They run as usual, but their pools hand out no memory, no
// kernel starts, and nothing touches a GPU.

namespace halftape {

enum class MemoryCategory : std::uint8_t;
class Pool;
class Tensor;

/// What a spec costs, counted from its shapes.
struct Work {
  double matmul_flops = 0;
  double bytes = 0;  ///< Read and written on the device.
  double offloaded_bytes = 0;

  Work& operator+=(const Work& other) {
    matmul_flops += other.matmul_flops;
    bytes += other.bytes;
    offloaded_bytes += other.offloaded_bytes;
    return *this;
  }
};

class DryObserver {
 public:
  virtual ~DryObserver() = default;
  virtual void on_step() {}
  /// `module` is the one that allocated it.
  virtual void on_memory(Device, MemoryCategory, std::int64_t /*change*/, const void* /*module*/) {}
  virtual void on_work(const Work&) {}
  /// A chain is about to give `input` to its block of that index, or after the last to return it.
  virtual void on_block(const void* /*chain*/, std::size_t /*index*/, const Tensor& /*input*/) {}
  /// Backward is about to run the node of that sequence number.
  virtual void on_node(std::uint64_t /*sequence*/) {}
  virtual void on_backward_end() {}
};

struct DryState {
  DryState* outer = nullptr;
  DryObserver* observer = nullptr;
  /// For a GPU that this machine does not have.
  DeviceProperties absent_gpu = {};
  /// Copies of the pools outside, made on first use.
  PerDevice<std::shared_ptr<Pool>> pools{};
  PerDevice<std::shared_ptr<Pool>> pinned_pools{};
  std::map<const void*, std::function<void()>> undo = {};
};

HT_EXPORT inline thread_local DryState* dry_state = nullptr;

inline DryObserver* dry_observer() { return dry_state != nullptr ? dry_state->observer : nullptr; }

/// Nothing needs restoring about it, and a copy kept for that would hold its memory.
inline void note_made_in_dry_run(const void* object) {
  if (dry_state != nullptr) dry_state->undo[object] = [] {};
}

/// Call before changing an object that may be older than the dry run. It has its value back when that ends.
template <class T>
void restore_after_dry_run(const std::shared_ptr<T>& object) {
  if (dry_state == nullptr || dry_state->undo.contains(object.get())) return;
  dry_state->undo[object.get()] = [object, before = *object] { *object = before; };
}

}  // namespace halftape
