#pragma once

#include <halftape/nn/lazy.h>

#include <utility>
#include <vector>

#include "autograd/node.h"

namespace halftape::nn {

/// Calls `run`, then gives the model's buffers, such as running statistics, the values that they had.
template <class Run>
void preserving_buffers(const Module& model, const Run& run) {
  std::vector<std::pair<Tensor, Tensor>> saved;
  for (const Tensor& buffer : model.buffers()) {
    if (!is_lazy(buffer) && !array_of(buffer).overlaps_itself())
      saved.emplace_back(buffer.detach(), buffer.detach().clone());
  }
  const auto restore = [&] {
    for (const auto& [buffer, values] : saved) buffer.copy_(values);
  };
  try {
    run();
  } catch (...) {
    restore();
    throw;
  }
  restore();
}

}  // namespace halftape::nn
