#pragma once

#include <halftape/device.h>
#include <halftape/dtype.h>
#include <halftape/random.h>
#include <halftape/saving.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

namespace halftape {

/// One `T` for the CPU and for each CUDA device.
template <class T>
struct PerDevice : std::array<T, max_cuda_devices + 1> {
  T& on(Device device) { return (*this)[device.index() + 1]; }
  const T& on(Device device) const { return (*this)[device.index() + 1]; }
};

struct AutocastState {
  struct Setting {
    bool enabled = false;
    std::optional<DType> dtype;  ///< Nothing means the device's default, which is looked up only when used.

    bool operator==(const Setting&) const = default;
  };

  PerDevice<Setting> devices{};
  bool cache = true;
  /// Whether a scope, even a disabled one, chose these settings.
  bool in_scope = false;

  bool operator==(const AutocastState&) const = default;
};

// As the public headers declare it.
#pragma GCC visibility push(default)
namespace detail {
struct Site;
}
#pragma GCC visibility pop
using detail::Site;

struct Replay {
  /// Nodes with a lower sequence number are from before it.
  std::uint64_t first_node = 0;
  /// The process-wide switch, as the forward found it.
  bool allows_tf32 = false;
};

/// Everything besides its arguments that decides what an op does. Guards change it, and a replay restores it.
struct ExecutionState {
  bool grad_enabled = true;
  AutocastState autocast;
  RandomState random;
  SavePolicy saving;
  /// In a gradient function, and not restoring what it saved.
  bool making_gradients = false;
  /// Set while a checkpoint runs its function again.
  std::optional<Replay> replay;
  /// What new nodes are told of where they were recorded.
  std::shared_ptr<const Site> site;
  /// Those that have ended outside any region.
  std::uint64_t backward_passes = 0;
  PerDevice<std::optional<Stream>> streams{};
};

ExecutionState& execution_state();

/// Takes the next position in this thread's random sequence.
RandomState draw_random();

/// Gives a variable a value until the end of the scope.
template <class T>
class ScopedValue {
 public:
  ScopedValue(T& variable, T value)
      : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  ~ScopedValue() { variable_ = std::move(previous_); }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& variable_;
  T previous_;
};

}  // namespace halftape
