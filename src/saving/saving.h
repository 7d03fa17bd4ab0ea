#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "autograd/saved.h"

namespace halftape {

/// The slot for an array that `op` may need in backward: null unless `needed`, and empty inside a checkpoint
/// or under a `SavePolicy` that drops it. `cause` is a hash of the op, its inputs and which of its saves this
/// is.
std::shared_ptr<SavedTensor> save_for_backward(std::string_view op, const Array& array, std::uint64_t cause,
                                               bool needed);

}  // namespace halftape
