#pragma once

#include "autograd/saved.h"

namespace halftape {

/// Starts a copy to pinned host memory, and gives a slot that fetches it back. Null for an array that moving
/// would not free: a weight, the caller's memory, or anything on the CPU.
std::shared_ptr<SavedTensor> save_on_host(const Array& array);

}  // namespace halftape
