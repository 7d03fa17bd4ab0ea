#pragma once

#include <halftape/scoped_call.h>

#include <utility>

#pragma GCC visibility push(default)
namespace halftape {

/// What ops do about a tensor that backward needs, instead of keeping it. No policy changes a gradient's
/// bits.
struct SavePolicy {
  /// Make the result of GELU, SiLU and the like again, from the input that they keep anyway.
  bool recompute_activations = false;
  /// The same for layer norm.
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
