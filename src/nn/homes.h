#pragma once

#include <halftape/homes.h>

#include "array/array.h"
#include "core/export.h"

namespace halftape {

/// What `Homes` has shares of. The gradients are as large as the trained weights.
struct MovableBytes {
  std::size_t frozen = 0;
  std::size_t trained = 0;
  std::size_t state = 0;
};

HT_EXPORT MovableBytes movable_bytes(const nn::Module& model);

/// Lets `set_state_home` find an array that an optimiser keeps for the parameter.
void note_state_of(const Tensor& parameter, const Array& state);

}  // namespace halftape
