#pragma once

#include <halftape/ops.h>

namespace halftape {

/// `batch_norm` whose momentum is 1 / `batches`, if that is defined. It is one `i64` on the device, so that
/// no step has to read it.
Tensor batch_norm_averaging(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                            const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                            const Tensor& batches);

}  // namespace halftape
