#pragma once

#include <halftape/ops.h>

#include <cstdint>

namespace halftape {

/// `linear_cross_entropy` with `slice` classes at a time. The caller has checked the shapes and the options.
Tensor sliced_head_loss(const Tensor& x, const Tensor& weight, const Tensor& targets,
                        const LinearCrossEntropyOptions& options, std::int64_t slice);

}  // namespace halftape
