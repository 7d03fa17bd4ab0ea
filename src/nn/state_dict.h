#pragma once

#include <halftape/nn/module.h>
#include <halftape/state_dict.h>

#include "core/export.h"

namespace halftape {

/// A load that has been checked, and has not yet changed anything. `stored` must outlive it.
class HT_EXPORT CheckedLoad {
 public:
  /// A tied tensor is among the `targets` under each of its names, and any one of them supplies it.
  /// `context` starts each message.
  CheckedLoad(const nn::NamedTensors& targets, const StoredStateDict& stored, const LoadOptions& options,
              std::string_view context = "load_state_dict");
  CheckedLoad(const StateDict& targets, const StoredStateDict& stored,
              std::string_view context = "load_state_dict")
      : CheckedLoad(nn::NamedTensors(targets.begin(), targets.end()), stored, {}, context) {}

  LoadResult apply() const;

 private:
  struct Copy {
    Tensor target;
    std::string name;
    const StoredTensor* source;
  };

  std::vector<Copy> copies_;
  LoadResult result_;
};

/// The opposite of `filter_state_dict`.
HT_EXPORT void insert_under(StateDict& state, const std::string& prefix, const StateDict& part);

}  // namespace halftape
