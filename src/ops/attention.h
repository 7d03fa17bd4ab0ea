#pragma once

#include <halftape/ops.h>

namespace halftape {

/// A 3-D mask lines up with the heads. One meant for the batch is refused by its shape, unless the two sizes
/// are equal: then this warns, once in a process.
void warn_of_ambiguous_mask(const Tensor& mask, std::int64_t batch, std::int64_t heads);

/// Self-attention straight from a projection [batch, length, 3 * width] of queries, keys and values, giving
/// [batch, length, width]. Its gradient is written in the same layout, with no slices to add up.
Tensor packed_self_attention(const Tensor& qkv, std::int64_t heads, const AttentionOptions& options);

}  // namespace halftape
