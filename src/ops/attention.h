#pragma once

#include <halftape/ops.h>

namespace halftape {

/// Self-attention straight from a projection [batch, length, 3 * width] of queries, keys and values, giving
/// [batch, length, width]. Its gradient is written in the same layout, with no slices to add up.
Tensor packed_self_attention(const Tensor& qkv, std::int64_t heads, const AttentionOptions& options);

}  // namespace halftape
