#pragma once

#include <memory>

#include "autograd/node.h"

// A CUDA graph that is being captured stands for its step only while each tensor from outside is frozen or
// not, and has a gradient or not, as it is now.

namespace halftape {

void assume_unchanged_in_capture(const Tensor& tensor);
void assume_leaf_unchanged(const std::shared_ptr<Node>& node);

}  // namespace halftape
