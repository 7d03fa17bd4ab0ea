#pragma once

#include <halftape/scoped_call.h>

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

/// What ops do about a tensor that backward needs, instead of keeping it. No policy changes a gradient's
/// bits.
struct SavePolicy {
  /// Make the result of GELU, SiLU and the like again, from the input that they keep anyway.
  bool recompute_activations = false;
  /// The same for layer, RMS, batch and group norm.
  bool recompute_norms = false;
  /// The same for autocast's half copies of weights, which then bypass the cast cache.
  bool recompute_casts = false;
  /// On CUDA, move what is still saved to pinned host memory, and fetch it back ahead of backward. Weights
  /// stay. Of a checkpoint, it moves the inputs.
  bool offload = false;

  /// All the recomputation that needs no matmul.
  static constexpr SavePolicy cheap() { return {true, true, true}; }

  bool operator==(const SavePolicy&) const = default;
};

/// How a region, such as a module's call, saves memory.
struct SaveOption {
  /// It adds to the policy of the caller.
  SavePolicy policy = {};
  /// Which of the regions directly inside it are checkpoints, such as a module's `parts`.
  std::vector<std::string> parts = {};
  /// Whether the whole call is one.
  bool checkpoint = false;

  bool operator==(const SaveOption&) const = default;
};

/// A scan's steps from `begin` up to `end`, as one checkpoint. Runs may nest, but not cross.
struct CheckpointRun {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool operator==(const CheckpointRun&) const = default;
};

/// One row of a plan.
struct RegionChoice {
  /// The names of the regions around it and its own, joined by dots: `model.layers.3.mlp`. A scan's step is
  /// named by its index, and a region's second call ends in `#2`.
  std::string path;
  SaveOption option = {};
  /// For a scan.
  std::vector<CheckpointRun> runs = {};

  bool operator==(const RegionChoice&) const = default;
};

SavePolicy save_policy();

/// While it lives, this thread's ops save by that policy.
class SaveScope {
 public:
  [[nodiscard]] explicit SaveScope(SavePolicy policy);
  ~SaveScope();
  SaveScope(const SaveScope&) = delete;
  SaveScope& operator=(const SaveScope&) = delete;

 private:
  SavePolicy previous_;
};

/// Returns `fn` wrapped so that each call runs under a `SaveScope`.
template <class Fn>
[[nodiscard]] auto with_save_policy(SavePolicy policy, Fn fn) {
  return detail::ScopedCall(std::move(fn), [policy] { return SaveScope(policy); });
}

}  // namespace halftape
#pragma GCC visibility pop
