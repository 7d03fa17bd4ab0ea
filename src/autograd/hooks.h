#pragma once

#include <halftape/tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "array/array.h"
#include "core/lasting.h"

namespace halftape {

struct Node;

/// What `Tensor::register_hook` has put on the outputs of one node.
struct GradientHooks {
  struct Hook {
    int output;
    std::function<Tensor(const Tensor&)> function;
  };

  std::vector<std::shared_ptr<Hook>> list;
  Revision revision;
};

bool has_hooks(const Node& node);
/// Shows each output's whole gradient to its hooks, which may replace it.
void run_hooks(const Node& node, std::vector<Array>& grads);

}  // namespace halftape
