#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "core/export.h"

namespace halftape {

class Array;
class Backward;
class Engine;
class Revision;
class SavedTensor;
struct Allocation;
struct Arguments;
struct DryState;
struct Node;

// As the public headers declare it.
#pragma GCC visibility push(default)
namespace detail {
class Region;
}
#pragma GCC visibility pop
using detail::Region;

/// What a kernel or a copy costs, counted from its shapes.
struct Work {
  double matmul_flops = 0;
  double bytes = 0;            ///< Read and written on the device.
  double offloaded_bytes = 0;  ///< Copied to or from the host or a file.
  /// Those of `matmul_flops` that are not in half precision.
  double wide_flops = 0;
  /// Those of `offloaded_bytes` that the kernels have to wait for.
  double blocking_bytes = 0;

  Work& operator+=(const Work& other) {
    matmul_flops += other.matmul_flops;
    bytes += other.bytes;
    offloaded_bytes += other.offloaded_bytes;
    wide_flops += other.wide_flops;
    blocking_bytes += other.blocking_bytes;
    return *this;
  }
};

/// Tells the observers.
void note_work(const Work& work);

/// What an observer asks the engine to do for it, at some cost.
struct ObserverNeeds {
  /// It reads values, so `on_result` and `after_gradient` get theirs, and no CUDA graph replaces a step.
  bool values = false;
  bool finished_leaves = false;
};

/// The one way to watch the engine: dry runs, the planner, graph capture, data parallelism and `inspect/` are
/// observers. One is told of its own thread's events while it lives. Unless it reads values, it is not told
/// of a dry run that starts later.
class HT_EXPORT Observer {
 public:
  explicit Observer(ObserverNeeds needs = {});
  virtual ~Observer();
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  static bool any() { return innermost != nullptr; }
  static bool any_needs(bool ObserverNeeds::*need) {
    const Observer* next = innermost;
    while (next != nullptr && !(next->needs_.*need)) next = next->outer_;
    return next != nullptr;
  }

  template <class Event, class... Parts>
  static void tell(Event event, Parts&&... parts) {
    // An observer may run a user's hook that ends any of them, so each is looked up afresh.
    for (std::uint64_t last = UINT64_MAX; Observer* next = any() ? next_older(last) : nullptr;)
      (next->*event)(parts...);
  }

  /// `change` is plus or minus the allocation's bytes. Only a dry run's pools report it.
  virtual void on_memory(const Device&, const Allocation&, std::int64_t /*change*/) {}
  /// The newest allocation would shrink with an op's `setting`, which the user must choose.
  virtual void on_adjustable(std::string_view /*setting*/) {}
  virtual void on_work(const Work&) {}

  virtual void on_enter(const Region&) {}
  virtual void on_leave(const Region&) {}
  virtual void on_replay_start() {}
  /// Not of a replay that throws.
  virtual void on_replay_end() {}

  /// An op or an optimiser uses this tensor.
  virtual void on_input(const Tensor&) {}
  virtual void on_recorded(Node&) {}
  /// Of a slot that keeps its array.
  virtual void on_saved(const SavedTensor&) {}
  /// Of every op that computes something, on the tape or not.
  virtual void on_result(std::string_view /*op*/, const Arguments&, const Array& /*result*/) {}

  virtual void on_backward_start(const Engine&) {}
  virtual void before_gradient(Backward&) {}
  virtual void after_gradient(const Backward&, const Arguments& /*gradients that it was given*/) {}
  /// The pass has no more to add to this leaf.
  virtual void on_leaf_finished(const Engine&, const Node&) {}
  virtual void on_backward_end(const Engine&) {}

  // State that lasts from step to step. See `lasting.h`.
  virtual void on_created(const void* /*object*/) {}
  /// `snapshot()` gives a function that puts the object back as it is now.
  virtual void before_change(const void* /*object*/,
                             const std::function<std::function<void()>()>& /*snapshot*/) {}
  virtual void before_leaf_change(const std::shared_ptr<Node>&) {}
  virtual void on_read(const Revision&) {}
  /// The step sends the device a number that only its host code knows. `what` follows "the step".
  virtual void on_host_value(std::string_view /*what*/) {}

 private:
  /// The newest listener that is older than `serial`, which then becomes that one's.
  static Observer* next_older(std::uint64_t& serial);

  static inline thread_local Observer* innermost = nullptr;
  Observer* outer_;
  std::uint64_t serial_;
  ObserverNeeds needs_;
  const DryState* dry_run_;
};

}  // namespace halftape
