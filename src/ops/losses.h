#pragma once

#include <halftape/ops.h>

#include <string_view>

#include "array/array.h"

// What the losses share.

namespace halftape {

/// Rows of logits start on 16-byte boundaries whatever the number of classes.
inline constexpr std::int64_t logit_alignment = 8;

/// The loss scale is not known yet, and 1 / classes is subnormal in FP16. (softmax - one-hot) lies in
/// [-1, 1], so this fixed factor lifts it without overflow.
inline float headroom(DType dtype) { return dtype == DType::f16 ? 0x1p14f : 1.0f; }

void refuse_batchmean(std::string_view op, Reduction reduction);
/// Refuses a weight that is waiting for a gradient. An undefined one passes.
void require_constant(std::string_view op, std::string_view name, const Tensor& weight);
void check_smoothing(std::string_view op, double label_smoothing);

/// Checks that there is one target for each row of `rows [..., width]`, and returns them flat, as i64.
Array flat_targets(std::string_view op, const Tensor& rows, const Tensor& targets);

/// What the summed loss is divided by: for the mean, the number of targets that count, but at least 1.
Array loss_divisor(const Array& targets, std::int64_t ignore_index, Reduction reduction, DType dtype);

/// sum(losses) / divisor
Array reduce_losses(const Array& losses, const Array& divisor);

}  // namespace halftape
