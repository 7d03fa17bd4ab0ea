#pragma once

#include "random/interpreter.h"

// `Function`s that use the freedoms which a kernel of the user's has.

namespace halftape::programs {

/// It saves a buffer for the slope, and then fills it.
Tensors custom_square(const Call& call);
/// It saves both inputs, and turns the incoming gradient into one of theirs in place.
Tensors custom_product(const Call& call);
/// It returns one tensor as the gradient of both inputs.
Tensors custom_sum(const Call& call);

}  // namespace halftape::programs
