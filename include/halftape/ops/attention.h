#pragma once

#include <halftape/tensor.h>

#include <cstdint>
#include <optional>

#pragma GCC visibility push(default)
namespace halftape {

/// In each head of `x [batch, length, heads, size]`, turns elements i and i + size / 2 by the angle
/// `position * frequencies[i]`, and multiplies them by `scale`. `positions` are integers, `[length]` or
/// `[batch, length]`, and `frequencies` are `f32 [size / 2]`; only these two are kept. Whatever autocast
/// says, the arithmetic is FP32 (FP64 for FP64) and the result has the type of `x`.
Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const Tensor& frequencies,
                        double scale = 1);

struct AttentionOptions {
  /// Broadcasts to `[..., queries, keys]`. Boolean: true where a query may attend. Floating: added to the
  /// scores; it gets no gradient. A query with no key left gives zeros.
  Tensor attn_mask = {};
  double dropout_p = 0;
  /// Query i sees keys 0 to i. It may be combined with a mask.
  bool is_causal = false;
  /// By default 1 / sqrt(head size).
  std::optional<double> scale = {};
  /// Key and value may have fewer heads, in dimension -3, than the query. Each serves a run of its heads.
  bool enable_gqa = false;
  /// With `is_causal`: a query sees at most this many keys, of which its own is the last.
  std::optional<std::int64_t> window = {};
  /// With `is_causal`: `i32 [batch, queries]`, each query's position in its own document. It sees only that
  /// many keys before its own.
  Tensor document_positions = {};
  /// For `is_causal`, query i stands at key i + `query_offset`, as after that many cached keys.
  std::int64_t query_offset = 0;
};

/// `softmax(scale * query key^T) value` for `[..., length, head size]` inputs, never storing the scores.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace halftape
#pragma GCC visibility pop
