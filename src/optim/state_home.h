#pragma once

#include "autograd/node.h"

namespace halftape::optim {

/// Calls `make` for an array of optimiser memory. It is born where the parameter's state waits, and follows
/// when that changes.
template <class Make>
Array at_state_home(const Tensor& parameter, const Make& make) {
  if (parameter.impl().leaf() == nullptr) return make();
  Leaf& leaf = leaf_to_change(parameter.impl().edge.node);
  const BornAway at_home(leaf.state_home, MemoryCategory::optimizer, parameter.device());
  Array array = make();
  std::erase_if(leaf.state, [](const auto& storage) { return storage.expired(); });
  leaf.state.push_back(array.shared_storage());
  return array;
}

}  // namespace halftape::optim
