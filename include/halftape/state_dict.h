#pragma once

#include <halftape/tensor.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace halftape {

using StateDict = std::map<std::string, Tensor>;

/// A tensor that is described at once and fetched only when needed, such as one in a file.
struct StoredTensor {
  Shape shape;
  DType dtype = DType::f32;
  std::function<Tensor()> read;
};

/// Loading one of these checks every description first, then holds one tensor at a time, or from a file a
/// piece of one.
struct StoredStateDict : std::map<std::string, StoredTensor> {
  StoredStateDict() = default;
  StoredStateDict(const StateDict& tensors);
};

struct LoadOptions {
  /// Whether a missing or unexpected key is an error. A wrong shape always is.
  bool strict = true;
};

struct LoadResult {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

/// Keep the keys under a dotted prefix, and strip it. `h.1` takes `h.1.w` but not `h.10.w`.
StateDict filter_state_dict(const StateDict& state, std::string_view prefix);
StoredStateDict filter_state_dict(const StoredStateDict& state, std::string_view prefix);

}  // namespace halftape
#pragma GCC visibility pop
